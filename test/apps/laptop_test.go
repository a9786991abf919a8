//go:build root && apps

package apps

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"

	"podherd/test/internal/node"
)

const (
	laptopHome = "/tmp/laptop"
	sshDir     = "/tmp/sshd"
	// The password of every account, and its hash.
	password     = "swordfish"
	passwordHash = "$6$podherd$TDZ38ipMGo9PULeYbzIVVuF1.AD.085rrh9opUwbzTv3V8Cx6zb4k7LbL0A.kiPl8osNrJ/GJLnzmqfvyhaeJ1"
)

// sshConfig has settings that are meant for a login shell, as users' have.
const sshConfig = `Host box jumped shared
  HostName 127.0.0.1
  Port 2222
  User deploy
Host jumped
  ProxyJump box
Host shared
  ControlMaster auto
  ControlPath /tmp/laptop/master
  ControlPersist yes
Host box
  RequestTTY force
  RemoteCommand tmux attach
  ClearAllForwardings yes
Host stranger
  HostName 127.0.0.1
  Port 2222
  HostKeyAlias stranger
Host *
  GlobalKnownHostsFile /dev/null
  PreferredAuthentications publickey,password
`

// laptop runs commands that see none of the node's folders, and so can reach it only through its sshd.
// The accounts deploy, typist and fenced are in the group podherd, and guest is not. typist has no key,
// and sshd forwards nothing for fenced.
type laptop struct {
	*node.Node
	sshd *node.Daemon
}

// startWithSSH starts a bare node.
func startWithSSH(n *node.Node) laptop {
	add := func(path, line string) { n.WriteFile(path, n.ReadFile(path)+line+"\n") }
	add("/etc/group", "podherd:x:7000:deploy,typist,fenced")
	for i, user := range []string{"sshd", "deploy", "guest", "typist", "fenced"} {
		add("/etc/passwd", fmt.Sprintf("%s:%s:%d:%[3]d::/:/bin/sh", user, passwordHash, 7001+i))
	}
	for _, dir := range []string{"/run/sshd", sshDir, laptopHome + "/.ssh", laptopHome + "/tmp"} {
		n.Must(os.MkdirAll(dir, 0o755))
	}
	for _, key := range []string{sshDir + "/key", laptopHome + "/.ssh/id_ed25519"} {
		n.Exec("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
	}
	for _, user := range []string{"deploy", "guest", "fenced"} {
		n.WriteFile(sshDir+"/"+user, n.ReadFile(laptopHome+"/.ssh/id_ed25519.pub"))
	}
	n.WriteFile(laptopHome+"/.ssh/known_hosts", "[127.0.0.1]:2222,[::1]:2222 "+n.ReadFile(sshDir+"/key.pub"))
	n.WriteFile(laptopHome+"/.ssh/config", sshConfig)
	n.WriteFile(sshDir+"/config", "ListenAddress 127.0.0.1:2222\nListenAddress [::1]:2222\nHostKey "+sshDir+"/key\nAuthorizedKeysFile "+sshDir+"/%u\n"+
		"StrictModes no\nPidFile none\nMatch User fenced\n  DisableForwarding yes\n")
	l := laptop{n, n.NewDaemon("sshd", programs+"/sshd", "-D", "-e", "-f", sshDir+"/config")}
	n.KeepDaemon(l.sshd)
	n.Launch(l.sshd)
	n.Agent.Flags = append(n.Agent.Flags, "--socket-group", "podherd")
	n.Start()
	n.Wait("sshd", func() bool {
		conn, err := net.Dial("tcp", "127.0.0.1:2222")
		return err == nil && conn.Close() == nil
	})
	return l
}

// argv runs a program on the laptop, without a terminal, and with the node as its PODHERD_HOST.
func (laptop) argv(program string, args ...string) []string {
	const enter = `for dir in /run /etc/podherd /var/lib /var/log; do mount -t tmpfs -o ro none $dir; done
		mount --bind $0 ~root; cd $0; TMPDIR=$0/tmp PODHERD_HOST=ssh://box exec "$@"`
	return slices.Concat([]string{"unshare", "--mount", "sh", "-ec", enter, laptopHome, program}, args)
}

// run returns a podherd command's stdout, stderr and exit code, as node.RunWith does.
func (l laptop) run(input string, args ...string) string {
	return node.RunWith(input, append([]string{"setsid", "-w"}, l.argv(node.Podherd, args...)...)...)
}

func (l laptop) logins() int { return strings.Count(l.sshd.Log(), "Accepted ") }

// want runs a podherd command, whose output must have this text.
func (l laptop) want(code int, text string, args ...string) {
	l.Helper()
	if got := l.run("", args...); !strings.Contains(got, text) || !strings.HasSuffix(got, fmt.Sprint("|", code)) {
		l.Errorf("podherd %q gave %q, want %q and exit code %d", args, got, text, code)
	}
}

// wantInOneLogin is want for a command that succeeds.
func (l laptop) wantInOneLogin(text string, args ...string) {
	l.Helper()
	before := l.logins()
	l.want(0, text, args...)
	if logins := l.logins() - before; logins != 1 {
		l.Errorf("podherd %q logged in %d times", args, logins)
	}
	if left := l.Processes(" -L "); len(left) > 0 {
		l.Errorf("podherd %q left %v", args, left)
	}
}

func (l laptop) waitNothingLeft() {
	l.Helper()
	l.Wait("every ssh and session to end", func() bool { return len(l.Processes("ssh ")) == 0 && len(l.Processes("sshd: ")) == 0 })
	if left, _ := os.ReadDir(laptopHome + "/tmp"); len(left) > 0 {
		l.Errorf("temporary files remain: %v", left)
	}
}

// typed is a command that runs on a terminal of the laptop.
type typed struct {
	laptop
	cmd                *exec.Cmd
	keyboard, terminal *os.File
	mu                 sync.Mutex
	screen             strings.Builder
}

func (l laptop) start(args ...string) *typed {
	argv := l.argv(node.Podherd, args...)
	t := &typed{laptop: l, cmd: exec.Command(argv[0], argv[1:]...)}
	t.keyboard, t.terminal = l.OpenTerminal()
	t.cmd.Stdin, t.cmd.Stdout, t.cmd.Stderr = t.terminal, t.terminal, t.terminal
	t.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	l.StartClient(t.cmd)
	go func() { _, _ = io.Copy(t, t.keyboard) }()
	l.Cleanup(func() {
		if l.Failed() {
			l.Logf("podherd %q showed:\n%s", args, t.shown())
		}
	})
	return t
}

func (t *typed) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.screen.Write(p)
}

func (t *typed) shown() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.screen.String()
}

func (t *typed) see(text string) *typed {
	t.Helper()
	t.Wait(fmt.Sprintf("%q on the terminal", text), func() bool { return strings.Contains(t.shown(), text) })
	return t
}

func (t *typed) press(keys string) *typed {
	_, err := t.keyboard.WriteString(keys)
	t.Must(err)
	return t
}

// wantEnd takes words such as "exit status 1" or "signal: interrupt".
func (t *typed) wantEnd(how string) {
	t.Helper()
	_ = t.cmd.Wait()
	if got := t.cmd.ProcessState.String(); got != how {
		t.Errorf("%s ended with %q, want %q", t.cmd, got, how)
	}
	t.waitNothingLeft()
}
