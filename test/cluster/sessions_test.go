//go:build root && cluster

package cluster

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/build"
	"podherd/test/internal/cluster"
	"podherd/test/internal/node"
)

// kubectlWith returns kubectl's stdout, stderr and exit code, in one string.
func kubectlWith(c *cluster.Cluster, input string, args ...string) string {
	return node.RunWith(input, append([]string{node.KubectlProgram}, c.KubectlArgs(args...)...)...)
}

// startKubectl returns the output of a kubectl that goes on until the story ends.
func startKubectl(c *cluster.Cluster, args ...string) *bufio.Reader {
	c.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 2*node.Timeout)
	c.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, node.KubectlProgram, c.KubectlArgs(args...)...)
	out, err := cmd.StdoutPipe()
	c.Must(err)
	c.StartClient(cmd)
	return bufio.NewReader(out)
}

func nextLine(c *cluster.Cluster, out *bufio.Reader) string {
	c.Helper()
	line, err := out.ReadString('\n')
	c.Must(err)
	return line
}

// onTerminal starts kubectl on a terminal of 11 rows and 91 columns. typed types a line, and waits until the screen matches a pattern.
func onTerminal(c *cluster.Cluster, args ...string) (cmd *exec.Cmd, typed func(line, pattern string)) {
	c.Helper()
	keyboard, terminal := c.OpenTerminal()
	c.Must(unix.IoctlSetWinsize(int(keyboard.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: 11, Col: 91}))
	cmd = exec.Command(node.KubectlProgram, c.KubectlArgs(args...)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = terminal, terminal, terminal, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	screen, err := os.Create(c.TempDir() + "/screen")
	c.Must(err)
	go func() {
		defer screen.Close()
		_, _ = io.Copy(screen, keyboard)
	}()
	c.StartClient(cmd)
	return cmd, func(line, pattern string) {
		c.Helper()
		var shown []byte
		defer func() {
			if c.Failed() {
				c.Logf("the screen: %q", shown)
			}
		}()
		_, err := keyboard.WriteString(line + "\n")
		c.Must(err)
		c.Wait(pattern+" on the screen", func() bool {
			shown, _ = os.ReadFile(screen.Name())
			return regexp.MustCompile(pattern).Match(shown)
		})
	}
}

const awaitSize = `until [ "$(stty size)" = "11 91" ]; do sleep 0.1; done 2>/dev/null; stty size`

func init() {
	share("LogsExecAndPortForward", func(c *cluster.Cluster) {
		const script = `echo hello >/tmp/index.html; httpd -p 127.0.0.1:8080 -h /tmp; echo one; echo two; say start; await more; echo three; `
		p := c.StartPod(build.Pod("web", build.App("web", script+build.ExitsOnTerm)))
		p.WaitReady()

		followed := startKubectl(c, "logs", "--follow", "web")
		wantEqual(c, "the first lines", nextLine(c, followed)+nextLine(c, followed), "one\ntwo\n")
		p.Set("more")
		wantEqual(c, "the next line", nextLine(c, followed), "three\n")
		wantMatch(c, c.Kubectl("logs", "--tail=1", "--timestamps", "web"), `\A\S+Z three\n\z`)
		wantMatch(c, kubectlWith(c, "", "logs", "--previous", "web"), `\(BadRequest\): previous terminated container "web" in pod "web" not found$`)

		wantMatch(c, kubectlWith(c, "typed\n", "exec", "-i", "web", "--", "sh", "-c", "cat; echo oops >&2; exit 7"), `\Atyped\n\|oops\n.*\n\|7\z`)

		address := regexp.MustCompile(`127\S+`).FindString(nextLine(c, startKubectl(c, "port-forward", "web", ":8080")))
		response, err := (&http.Client{Timeout: node.Timeout}).Get("http://" + address)
		c.Must(err)
		defer response.Body.Close()
		page, _ := io.ReadAll(response.Body)
		wantEqual(c, "the forwarded page", string(page), "hello\n")
	})

	share("AttachFeedsAContainer", func(c *cluster.Cluster) {
		once := func(c *v1.Container) { c.Stdin, c.StdinOnce = true, true }
		p := c.Pod(build.Pod("filter", build.Policy(v1.RestartPolicyNever), build.App("cat", `cat; printf 'the end' >&2`, once)))
		p.WaitReady()
		var input strings.Builder
		for i := range 30000 {
			fmt.Fprintf(&input, "%d\x00\r\n", i) // what a log would not keep
		}
		got := kubectlWith(c, input.String(), "attach", "--stdin", "--quiet", "filter")
		if want := input.String() + "|the end|0"; got != want {
			c.Fatalf("got %d bytes that end in %q, want %d", len(got), got[max(0, len(got)-200):], len(want))
		}
		p.WaitPhase(v1.PodSucceeded)
	})

	share("AttachLeavesAContainerRunning", func(c *cluster.Cluster) {
		p := c.Pod(build.Pod("reader", build.Grace(1), build.App("read", `while read -r word; do say $word; done; say end`, func(c *v1.Container) { c.Stdin = true })))
		p.WaitReady()
		wantEqual(c, "the first session", kubectlWith(c, "first\n", "attach", "--stdin", "--quiet", "reader"), "||0")
		p.WaitMark("read first")
		onAgent := c.Node.KubectlArgs("attach", "--namespace", c.Namespace, "--stdin", "--quiet", "reader")
		wantEqual(c, "a session on the agent's own API", node.RunWith("second\n", append([]string{node.KubectlProgram}, onAgent...)...), "||0")
		p.WaitMark("read second")
		p.WantCount("read end", 0)
	})

	share("DebugOnATerminal", func(c *cluster.Cluster) {
		c.StartPod(build.Pod("web", build.App("web", build.ExitsOnTerm))).WaitReady()
		cmd, typed := onTerminal(c, "debug", "web", "-it", "--profile=general", "--container=look", "--image", node.BusyboxImage, "--image-pull-policy=Never", "--", "sh")
		typed("echo on $(hostname)", `\non web\r\n`)
		typed("echo $((6 * 7)); exit", `\n42\r\n`)
		c.Must(cmd.Wait())
		wantMatch(c, c.Kubectl("logs", "web", "--container=look"), `^on web$`)
	})

	share("SessionsOfAMirrorPod", func(c *cluster.Cluster) {
		spec := build.Pod("static", build.App("web", "echo from a file; "+build.ExitsOnTerm))
		spec.Namespace = c.Namespace
		p := c.Apply(spec)
		p.WaitUp()
		mirror := cluster.WaitFor(c, "static-"+c.Host, "Running", func(pod *v1.Pod) bool { return pod.Status.Phase == v1.PodRunning })
		wantEqual(c, "the log", nextLine(c, startKubectl(c, "logs", "--follow", mirror.Name)), "from a file\n")
		wantEqual(c, "an exec", c.Kubectl("exec", mirror.Name, "--", "echo", "hi"), "hi\n")
		wantMatch(c, askNode(c, admin(c), "GET /pods", http.StatusOK), `"name":"`+mirror.Name+`","namespace":"`+c.Namespace+`","uid":"`+string(mirror.UID)+`"`)
		askNode(c, admin(c), "GET /containerLogs/"+c.Namespace+"/static/web", http.StatusNotFound)
		p.Remove()
		p.WaitGone()
	})

	share("RunOnATerminal", func(c *cluster.Cluster) {
		cmd, typed := onTerminal(c, "run", "shell", "-it", "--restart=Never", "--image", node.BusyboxImage, "--image-pull-policy=Never", "--", "sh")
		typed(awaitSize, `\n11 91\r\n`)
		typed("exit 3", `terminated \(Error\)`)
		_ = cmd.Wait()
		wantEqual(c, "kubectl's exit code", cmd.ProcessState.ExitCode(), 3)
	})
}
