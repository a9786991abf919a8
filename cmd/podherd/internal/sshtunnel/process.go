package sshtunnel

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/term"
)

// exitTimeout is how long ssh gets to log out.
const exitTimeout = time.Second

// options override what, in a user's configuration, is meant for a login shell.
var options = []string{
	"-T", "-a", "-x", "-o", "RemoteCommand=none", "-o", "ClearAllForwardings=no", "-o", "ExitOnForwardFailure=no",
	"-o", "ControlMaster=no", // uses the user's shared connection if there is one, but leaves none behind
	"-o", "ServerAliveInterval=10",
	"-E", "/dev/stdout", // its log comes to us, while its prompts keep the terminal
}

// process is a running ssh.
type process struct {
	host    Host
	program string
	forward string
	cmd     *exec.Cmd
	shell   io.WriteCloser // the input of the remote sh
	output  *output
	ended   chan struct{}
	// restoreTerminal undoes what a prompt for a password has done to it.
	restoreTerminal func()
}

func start(host Host, forward string, stderr io.Writer) (*process, error) {
	program, err := exec.LookPath("ssh")
	if err != nil {
		return nil, fmt.Errorf("reaching %s needs the ssh program: %w\nInstall OpenSSH's client, as with \"apt install openssh-client\"", host, err)
	}
	p := &process{host: host, program: program, forward: forward, output: newOutput(stderr), ended: make(chan struct{}), restoreTerminal: func() {}}
	// ssh must be in our process group to prompt, and so gets our signals. It goes on ignoring those that are ignored at its start.
	p.cmd = exec.Command("/bin/sh", "-c", `trap '' INT TERM HUP QUIT; exec "$@"`, "sh", program)
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if stderr == nil {
		// BatchMode does not reach the ssh of a jump host, so that gets no terminal and no dialog either.
		p.cmd.Args = append(p.cmd.Args, "-o", "BatchMode=yes")
		p.cmd.SysProcAttr.Setsid, p.cmd.Env = true, append(os.Environ(), "SSH_ASKPASS_REQUIRE=never")
	} else {
		p.restoreTerminal = saveTerminal()
	}
	p.cmd.Args = slices.Concat(p.cmd.Args, options, []string{"-L", forward}, host.args(), []string{"sh"})
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.WaitDelay = p.output, stderr, exitTimeout
	if p.shell, err = p.cmd.StdinPipe(); err == nil {
		err = p.cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start ssh: %w", err)
	}
	go func() {
		_ = p.cmd.Wait() // ProcessState has the outcome
		close(p.ended)
	}()
	return p, nil
}

// ask has the remote shell run a script, and then expand answer and send it to p.output.answers.
func (p *process) ask(script, answer string) {
	_, _ = fmt.Fprintf(p.shell, "%s\necho \"%s%s\"\n", script, answerMark, answer) // if this fails, p.ended tells
}

func (p *process) awaitLogin(ctx context.Context, interrupted <-chan struct{}) error {
	p.ask("", "ready")
	select {
	case <-p.output.answers:
		return nil
	case <-p.ended:
		return loginError(p.host, p.output.beforeLogin.String(), p.cmd.ProcessState.ExitCode())
	case <-ctx.Done():
	case <-interrupted:
	}
	p.kill()
	p.restoreTerminal()
	return fmt.Errorf("the login to %s was interrupted", p.host)
}

// stop lets ssh log out, which it does once the shell and every connection have ended.
func (p *process) stop() {
	_ = p.shell.Close()
	select {
	case <-p.ended:
	case <-time.After(exitTimeout):
		p.kill()
	}
}

// kill also ends ssh's own children, such as a jump host's ssh at its prompt.
func (p *process) kill() {
	select {
	case <-p.ended:
		return
	default:
	}
	below := descendants(p.cmd.Process.Pid)
	_ = p.cmd.Process.Kill()
	for _, pid := range below {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	<-p.ended
}

func descendants(pid int) (pids []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list) // it may have ended
		for word := range strings.FieldsSeq(string(text)) {
			if child, err := strconv.Atoi(word); err == nil {
				pids = append(append(pids, child), descendants(child)...)
			}
		}
	}
	return pids
}

// cancelForward takes the forward out of the user's shared connection, which would keep it. Without one it fails, and connects nowhere.
func (p *process) cancelForward() {
	ctx, cancel := context.WithTimeout(context.Background(), exitTimeout)
	defer cancel()
	_ = exec.CommandContext(ctx, p.program, append([]string{"-O", "cancel", "-L", p.forward}, p.host.args()...)...).Run()
}

func saveTerminal() (restore func()) {
	withTerminal := func(do func(fd int)) {
		if tty, err := os.Open("/dev/tty"); err == nil {
			do(int(tty.Fd()))
			_ = tty.Close()
		}
	}
	var before *term.State
	withTerminal(func(fd int) { before, _ = term.GetState(fd) })
	return func() {
		withTerminal(func(fd int) {
			// Setting it needlessly would stop a job that is in the background.
			if now, err := term.GetState(fd); err == nil && before != nil && *now != *before {
				_ = term.Restore(fd, before)
			}
		})
	}
}
