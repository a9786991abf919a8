package sshtunnel

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"
	"time"
)

// ErrNotForwarded means that the user could connect to the socket, and that sshd does not.
var ErrNotForwarded = errors.New("sshd does not forward to the socket")

const diagnoseTimeout = 10 * time.Second

// examineSocket is a script for sh that sets $state for the socket $s.
const examineSocket = `d=$s; while [ -n "$d" ] && [ ! -e "$d" ]; do d=${d%/*}; done
if [ ! -e "$s" ] && [ -d "$d" ] && [ ! -x "$d" ]; then state=denied
elif [ ! -S "$s" ]; then state=missing
elif [ ! -w "$s" ]; then state=denied
elif grep -qF -e " $s" -e " $(readlink -f "$s")" /proc/net/unix; then state=listening
else state=refused; fi 2>/dev/null`

// Diagnose says why a connection failed: with [ErrLost], [ErrNotForwarded], or the error that a
// program on the other machine would get from the socket. It returns nil if it finds nothing wrong.
func (t *Tunnel) Diagnose() error {
	t.asking.Lock()
	defer t.asking.Unlock()
	t.ssh.ask("s='"+strings.ReplaceAll(t.Socket, "'", `'\''`)+"'\n"+examineSocket, "$state")
	select {
	case <-t.ssh.ended:
	case <-time.After(diagnoseTimeout):
		t.ssh.kill()
	case state := <-t.ssh.output.answers:
		switch {
		case state == "missing":
			return fs.ErrNotExist
		case state == "denied":
			return fs.ErrPermission
		case state == "refused":
			return syscall.ECONNREFUSED
		case !t.answered.Load():
			return ErrNotForwarded
		}
		return nil
	}
	return fmt.Errorf("%s: %w\nWhat the agent had begun goes on without this command", t.Host, ErrLost)
}

// loginError adds what to do to what ssh has said, which the user has already seen.
func loginError(host Host, said string, exitCode int) error {
	const sshFailed = 255 // any other code is the remote command's
	has := func(text string) bool { return strings.Contains(said, text) }
	switch {
	case has("REMOTE HOST IDENTIFICATION HAS CHANGED") && has("Host key verification failed"):
		return fmt.Errorf("the host key of %s is not the one that ssh knows\nFind out why before you replace it in known_hosts", host)
	case has("Host key verification failed"):
		return fmt.Errorf("ssh does not know the host key of %s\nRun \"%s\" once to check and accept it, or add it to ~/.ssh/known_hosts", host, host.Command())
	case has("Permission denied ("), has("Too many authentication failures"):
		return fmt.Errorf("%s refused the ssh login\nCheck the user and the key: \"%s\" must work", host, host.Command())
	case exitCode >= 0 && exitCode != sshFailed:
		return fmt.Errorf("ssh logged in to %s, but could not run sh there (exit code %d)\nThe account needs a shell, and its key no forced command", host, exitCode)
	}
	return fmt.Errorf("ssh could not connect to %s\n\"%s\" shows why", host, host.Command("-v"))
}
