//go:build root

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"podherd/test/internal/node"
)

// A demo is what `make run` starts, in a process group of its own as under a terminal.
type demo struct {
	*exec.Cmd
	node *node.Node
	// end gets the result of Wait.
	end chan error
}

const demoOutput = "/tmp/demo-output"

func startDemo(n *node.Node) demo {
	output, err := os.Create(demoOutput)
	n.Must(err)
	defer output.Close()
	cmd := exec.Command(node.Checkout+"/deploy/demo/run.sh", node.Podherd)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = output, output, &syscall.SysProcAttr{Setpgid: true}
	n.Must(cmd.Start())
	n.Cleanup(func() { n.Logf("the demo's output:\n%s", n.ReadFile(demoOutput)) })
	end := make(chan error, 1)
	go func() { end <- cmd.Wait() }()
	return demo{cmd, n, end}
}

// latest waits for the output to match pattern, and returns its group in the last match.
func (d demo) latest(pattern string) string {
	d.node.Helper()
	var matches [][]string
	d.node.Wait(pattern, func() bool {
		if len(d.end) > 0 {
			d.node.Fatalf("the demo ended by itself: %v", <-d.end)
		}
		matches = regexp.MustCompile(pattern).FindAllStringSubmatch(d.node.ReadFile(demoOutput), -1)
		return len(matches) > 0
	})
	return matches[len(matches)-1][1]
}

func (d demo) waitPage(want string) {
	d.node.Helper()
	d.node.Wait("the page to say "+want, func() bool {
		page, _ := d.node.Try("timeout", "2", "busybox", "wget", "-qO-", d.latest(`curl (http://\S+)`)) // down during an edit
		return page == want+"\n"
	})
}

func (d demo) pressCtrlC() {
	d.node.Helper()
	d.node.Must(syscall.Kill(-d.Process.Pid, syscall.SIGINT))
	d.node.Wait("the demo to end", func() bool { return len(d.end) > 0 && len(d.node.Processes("demo/run.sh")) == 0 })
	d.node.Must(<-d.end)
}

func TestDemo(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		d := startDemo(n)
		d.waitPage("Hello from podherd")

		file := d.latest(`Edit the pod: +(\S+)`)
		n.WriteFile(file, strings.Replace(n.ReadFile(file), "Hello from podherd", "Edited", 1))
		d.waitPage("Edited")

		d.pressCtrlC()
		_, stop, _ := strings.Cut(n.ReadFile(demoOutput), "==> Stopping")
		wantMatch(n, stop, `(?s)Stopping container web.*Stopping container clock.*Stopping container access-log`)
		n.WantBare()
		wantEqual(n, "ip_forward", n.ReadFile("/proc/sys/net/ipv4/ip_forward"), "0\n")
		for _, pattern := range []string{"/var/lib/*", "/var/log/*", "/run/podherd*", "/run/containerd", filepath.Dir(file)} {
			left, err := filepath.Glob(pattern)
			n.Must(err)
			if len(left) > 0 {
				n.Errorf("files left behind:\n%s", n.Exec("find", left...))
			}
		}
	})
}

func TestDemoBesideTheService(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		b := startBystander(n, "bystander")
		rules := n.Exec("iptables", "--table", "nat", "--list-rules") + n.Exec("iptables", "--list-rules")

		d := startDemo(n)
		d.waitPage("Hello from podherd")
		d.pressCtrlC()

		b.wantUndisturbed()
		wantEqual(n, "the service's rules", n.Exec("iptables", "--table", "nat", "--list-rules")+n.Exec("iptables", "--list-rules"), rules)
		wantEqual(n, "ip_forward", n.ReadFile("/proc/sys/net/ipv4/ip_forward"), "1\n")
		start(n, pod("newcomer", app("web", exitsOnTerm)))
	})
}
