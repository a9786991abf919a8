package logs

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"podherd/internal/testself"
	"podherd/runtime/internal/logs/keeper"
)

// TestMain lets the test binary stand in for podherd as the keeper.
func TestMain(m *testing.M) {
	if len(os.Args) != 3 || !strings.HasSuffix(os.Args[1], "-keeper") {
		os.Exit(m.Run())
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	var err error
	if os.Args[1] == "old-keeper" {
		err = oldKeeper(ctx, os.Args[2])
	} else {
		err = Keep(ctx, os.Args[2], func(_ context.Context, run Run) {
			_ = os.WriteFile(unattendedMarker(os.Args[2], run), nil, 0o600)
		}, slog.Default())
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func unattendedMarker(dir string, run Run) string { return filepath.Join(dir, "unattended-"+run.ID) }

// oldKeeper greets with another version, and keeps nothing.
func oldKeeper(ctx context.Context, dir string) error {
	lock, err := keeper.Lock(dir)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	if err := os.Chdir(dir); err != nil {
		return err
	}
	listener, err := net.Listen("unix", "keeper.sock")
	if err != nil {
		return err
	}
	conn, err := listener.Accept()
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(conn, "podherd log-keeper 0")
	<-ctx.Done()
	return err
}

// node is an agent's client with a real keeper.
type node struct {
	*Client
	t       *testing.T
	config  Config
	dropped atomic.Int64
}

func newNode(t *testing.T) *node { return newNodeWith(t, "log-keeper") }

func newNodeWith(t *testing.T, subcommand string) *node {
	root := t.TempDir()
	n := &node{t: t}
	n.config = Config{
		Dir:     filepath.Join(root, strings.Repeat("longer-than-a-socket-address", 5)),
		LogDir:  filepath.Join(root, "pods"),
		Command: append(testself.Command(), subcommand),
		Logger:  slog.New(slog.DiscardHandler),
		Dropped: func(_ Run, lines int64) { n.dropped.Add(lines) },
	}
	if subcommand != "log-keeper" {
		must(t, (&keeperProcess{dir: n.config.Dir, command: n.config.Command}).ensure())
		n.keeperPID()
		n.config.Command[len(n.config.Command)-1] = "log-keeper"
	}
	n.open()
	t.Cleanup(func() { must(t, n.Shutdown()) })
	return n
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func until(t *testing.T, what string, done func() bool) {
	t.Helper()
	for began := time.Now(); !done(); time.Sleep(time.Millisecond) {
		if time.Since(began) > 2*time.Minute {
			t.Fatal("gave up waiting until " + what)
		}
	}
}

func (n *node) open() {
	var err error
	n.Client, err = Open(n.config)
	must(n.t, err)
}

func (n *node) keeperPID() (pid int) {
	until(n.t, "a keeper runs", func() bool {
		pid, _ = keeper.PID(n.config.Dir)
		return pid != 0
	})
	return pid
}

func (n *node) killKeeper() {
	pid := n.keeperPID()
	must(n.t, syscall.Kill(pid, syscall.SIGKILL))
	until(n.t, "the keeper is dead", func() bool {
		now, _ := keeper.PID(n.config.Dir)
		return now != pid
	})
}

func (n *node) folders() []string {
	found, err := filepath.Glob(filepath.Join(n.config.Dir, "*", "state"))
	must(n.t, err)
	return found
}

func runNumber(number int) Run {
	return Run{Namespace: "shop", Pod: "web", UID: "u1", Container: "app", Number: number, ID: fmt.Sprintf("%064d", number)}
}

// task holds the write ends of a run's FIFOs, as a shim does.
type task struct {
	t              *testing.T
	stdout, stderr *os.File
}

func (n *node) create(run Run) task {
	pipes, err := n.Prepare(run)
	must(n.t, err)
	open := func(path string) *os.File {
		file, err := os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0) // fails if there is no reader
		must(n.t, err)
		must(n.t, file.SetWriteDeadline(time.Now().Add(5*time.Minute)))
		return file
	}
	app := task{n.t, open(pipes.Stdout), open(pipes.Stderr)}
	n.t.Cleanup(app.exit)
	return app
}

func (n *node) start(run Run) task {
	app := n.create(run)
	must(n.t, n.Attach(n.t.Context(), run))
	return app
}

func (a task) print(text string) {
	if _, err := a.stdout.WriteString(text); err != nil {
		a.t.Error(err)
	}
}

func (a task) exit() { _, _ = a.stdout.Close(), a.stderr.Close() }

func (n *node) text(run Run) string {
	var out strings.Builder
	must(n.t, n.Read(n.t.Context(), run, Query{}, &out))
	return out.String()
}

// final is the run's log once it has ended.
func (n *node) final(run Run) string {
	ctx, cancel := context.WithTimeout(n.t.Context(), 2*time.Minute)
	defer cancel()
	n.WaitEnd(ctx, run)
	must(n.t, ctx.Err())
	return n.text(run)
}

func numbered(from, to, width int) string {
	var out strings.Builder
	for i := from; i < to; i++ {
		fmt.Fprintf(&out, "%0*d\n", width, i)
	}
	return out.String()
}

func same(t *testing.T, got, want string) {
	t.Helper()
	if got == want {
		return
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	t.Fatalf("got %d bytes, want %d; at byte %d got %.200q, want %.200q", len(got), len(want), at, got[at:], want[at:])
}
