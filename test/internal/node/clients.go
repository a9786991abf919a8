package node

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// StartClient starts a client that the test ends, or waits for, itself.
func (n *Node) StartClient(cmd *exec.Cmd) *exec.Cmd {
	n.Helper()
	n.Must(cmd.Start())
	n.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return cmd
}

// RunWith returns a client's stdout, stderr and exit code, in one string.
func RunWith(input string, argv ...string) string {
	var stdout, stderr strings.Builder
	cmd := exec.Command("timeout", append([]string{"60"}, argv...)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &stdout, &stderr
	_ = cmd.Run()
	return fmt.Sprintf("%s|%s|%d", &stdout, &stderr, cmd.ProcessState.ExitCode())
}

// OpenTerminal returns the two ends of a new terminal.
func (n *Node) OpenTerminal() (keyboard, terminal *os.File) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	n.Must(err)
	n.Must(unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	n.Must(err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	n.Must(err)
	n.Cleanup(func() { _, _ = keyboard.Close(), terminal.Close() })
	return keyboard, terminal
}
