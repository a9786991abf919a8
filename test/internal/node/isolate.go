package node

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
)

// The test binary runs itself in a chain of three stages:
//
//	guard   stays on the host, and removes the node's cgroups however the test ends
//	init    is PID 1 of the new namespaces: it prepares them and reaps orphans
//	inside  runs the one test
const stageVariable = "PODHERD_TEST_STAGE"

// parallelCases multiplies with the number of nodes. With more, a case on a busy
// machine spends its Timeout waiting for the others' turns on the CPU.
const parallelCases = "4"

var (
	checkoutDir     = flag.String("checkout", "", "the checkout's `folder`, in which make has built test-binaries")
	whichContainerd = flag.String("containerd", string(System), "the containerd to test on: system or newest")
	wholeLogs       = flag.Bool("logs", false, "print the daemons' whole logs; with -test.v, also for tests that pass")
)

// Main is the TestMain of a package that uses Run.
func Main(m *testing.M) {
	flag.Parse()
	var err error
	switch os.Getenv(stageVariable) {
	case "guard":
		err = guard()
	case "init":
		err = runInit()
	case "second":
		err = holdSecond()
	default:
		if os.Geteuid() == 0 && *checkoutDir != "" {
			os.Exit(m.Run())
		}
		err = errors.New("these tests need root and the test binaries: run `make test-containerd`")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func stage(name string, args []string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", args...)
	cmd.Env = append(os.Environ(), stageVariable+"="+name)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd
}

// runInNewNode repeats the top-level test t inside a node, and reports its outcome.
func runInNewNode(t *testing.T) {
	t.Helper()
	pattern := "^" + regexp.QuoteMeta(t.Name()) + "$"
	if _, cases, ok := strings.Cut(flag.Lookup("test.run").Value.String(), "/"); ok {
		pattern += "/" + cases
	}
	cmd := stage("guard", append(os.Args[1:], "-test.run="+pattern, "-test.count=1", "-test.parallel="+parallelCases))
	cmd.Stdout, cmd.Stderr = nil, nil
	// Out of reach of Ctrl-C. The guard learns of our end, of any kind, from its stdin.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	stdin, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	defer stdin.Close()
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("in the node:\n%s", output)
	}
	t.Logf("in the node:\n%s", output)
}

func guard() (err error) {
	// Caught before the node starts: a signal that our caller ignores would stay ignored in it.
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)

	groups, err := newCgroups(fmt.Sprintf("podherd-test-%d-%08x", os.Getpid(), rand.Uint32()))
	defer func() { err = errors.Join(err, groups.remove()) }()
	if err != nil {
		return err
	}

	// A cgroup namespace is rooted wherever its first process starts.
	if err := groups.enter(); err != nil {
		return err
	}
	cmd := stage("init", os.Args[1:])
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID |
			syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC | syscall.CLONE_NEWCGROUP,
		Pdeathsig: syscall.SIGKILL,
	}
	// init waits for this pipe to close, which says that the guard has left the cgroups.
	goAhead, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	runtime.LockOSThread() // Pdeathsig follows the thread, not the process
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("create the node's namespaces: %w", err)
	}
	left := groups.leave()
	goAhead.Close()

	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop <- syscall.SIGTERM
	}()
	go func() {
		<-stop
		_ = cmd.Process.Kill() // and with PID 1, the kernel kills the whole node
		groups.thaw()
	}()
	return errors.Join(left, cmd.Wait())
}

func runInit() error {
	if os.Getpid() != 1 {
		return errors.New("refusing to prepare a node outside new namespaces")
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	if err := prepareNode(*checkoutDir); err != nil {
		return fmt.Errorf("prepare the node: %w", err)
	}
	cmd := stage("inside", os.Args[1:])
	if err := cmd.Start(); err != nil {
		return err
	}
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return err
		case pid == cmd.Process.Pid:
			os.Exit(status.ExitStatus())
		}
	}
}

// IsStage reports whether this process is part of a node. A TestMain with work of its own then calls Main instead.
func IsStage() bool { return os.Getenv(stageVariable) != "" }

// InCheckout returns where a node sees a path of the host's checkout.
func InCheckout(path string) string { return Checkout + strings.TrimPrefix(path, *checkoutDir) }
