//go:build root

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

var (
	launch  = (*node.Node).StartClient
	runWith = node.RunWith
)

func httpText(url string) string {
	resp, err := (&http.Client{Timeout: node.Timeout}).Get(url)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body)
	return string(text)
}

// pythonSessions uses exec and port-forward over WebSocket.
const pythonSessions = `
from kubernetes import client, config, stream
config.load_kube_config("/tmp/python.kubeconfig")
api = client.CoreV1Api()

def run(script, **options):
    return stream.stream(api.connect_get_namespaced_pod_exec, "web", "default", command=["sh", "-c", script], stdout=True, stderr=True, **options)

print(len(run("cat; seq 50000")))

session = run("read word; echo $word; echo oops >&2; exit 7", stdin=True, _preload_content=False)
session.write_stdin("typed\n")
session.run_forever(60)
print(session.read_stdout().strip(), session.read_stderr().strip(), session.returncode)

session = run('until [ "$(stty size)" = "11 91" ]; do sleep 0.1; done 2>/dev/null; stty size', stdin=True, tty=True, _preload_content=False)
session.write_channel(4, '{"Width": 91, "Height": 11}')
session.run_forever(60)
print(session.read_stdout().strip())

tunnel = stream.portforward(api.connect_get_namespaced_pod_portforward, "web", "default", ports="8080,8081")
tunnel.socket(8080).sendall(b"GET / HTTP/1.0\r\n\r\n")
print(tunnel.socket(8080).makefile().read().split()[-1])
print("refused" in tunnel.error(8081))
`

func TestSessions(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		n.Agent.Flags = []string{"--metrics-address", "127.0.0.1:9464"}
		n.Start()
		const serve = "echo hello >/data/index.html; httpd -p 127.0.0.1:8080 -h /data; "
		p := start(n, pod("web", emptyDir("data"), app("web", serve+exitsOnTerm, mounts("data"), readiness(execProbe("true", 1)))))
		kubectl := append([]string{node.KubectlProgram}, n.KubectlArgs()...)
		for name, words := range map[string][]string{
			"kubectl": append(kubectl, "exec"), "exec": {node.Podherd, "exec"}, "debug": {node.Podherd, "debug", "--image", node.BusyboxImage},
		} {
			n.Case(name, func(n *node.Node) {
				argv := func(flags, script string) []string {
					return append(words[:len(words):len(words)], "web", flags, "--", "sh", "-c", script)
				}
				wantMatch(n, runWith(strings.Repeat("x", 1<<20), argv("-i", "wc -c; hostname; cat /data/index.html; wget -qO- 127.0.0.1:8080 >&2; exit 7")...),
					`(?s)^1048576\nweb\nhello\n\|hello\n.*\|7$`)

				keyboard, terminal := n.OpenTerminal()
				n.Must(unix.IoctlSetWinsize(int(keyboard.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: 11, Col: 91}))
				line := argv("-it", `[ "$TERM" = xterm ] || exit; for size in "11 91" "22 92"; do until [ "$(stty size)" = "$size" ]; do sleep 0.1; done; mark `+name+` $size; done; read code; exit $code`)
				cmd := exec.Command("timeout", append([]string{"--foreground", "60"}, line...)...)
				cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = terminal, terminal, terminal, &syscall.SysProcAttr{Setsid: true, Setctty: true}
				launch(n, cmd)
				p.WaitMark(name + " 11 91")
				n.Must(unix.IoctlSetWinsize(int(keyboard.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: 22, Col: 92}))
				p.WaitMark(name + " 22 92")
				fmt.Fprint(keyboard, "5\r")
				_ = cmd.Wait()
				wantEqual(n, "the exit code", cmd.ProcessState.ExitCode(), 5)
			})
		}
		n.Case("cp and mistakes", func(n *node.Node) {
			text := strings.Repeat("some data\n", 300_000)
			n.WriteFile("/tmp/sent", text)
			n.Kubectl("cp", "/tmp/sent", "web:/data/copy")
			n.Kubectl("cp", "web:/data/copy", "/tmp/returned")
			wantEqual(n, "the copy is the same", n.ReadFile("/tmp/returned") == text, true)
			wantMatch(n, runWith("", node.Podherd, "exec", "web", "--", "nonesuch"), `(?s)error: .*nonesuch.*not found.*\|1$`)
			wantEqual(n, "the output before a background child", n.CLI("exec", "web", "--", "sh", "-c", "sleep 600 & echo done"), "done\n")
			wantMatch(n, n.CLI("__complete", "exec", ""), `(?m)^web$`)
			wantMatch(n, n.CLI("__complete", "get", "po", ""), `(?m)^web$`)
		})
		n.Case("the Python client", func(n *node.Node) {
			n.WriteFile("/tmp/python.kubeconfig", n.CLI("kubeconfig"))
			// Debian's own Python is the one that sees Debian's packages.
			wantEqual(n, "what it saw", runWith(pythonSessions, "/usr/bin/python3", "-W", "ignore", "-"),
				"288894\ntyped oops 7\n11 91\nhello\nTrue\n||0")
		})
		n.Case("port-forward", func(n *node.Node) {
			spec := pod("host", emptyDir("data"), app("web", strings.Replace(serve, "hello", "node", 1)+exitsOnTerm, mounts("data")))
			spec.Spec.HostNetwork = true
			start(n, spec)
			for name, want := range map[string]string{"web": "hello\n", "host": "node\n"} {
				cmd := exec.Command(node.KubectlProgram, n.KubectlArgs("port-forward", name, ":8080")...)
				out, err := cmd.StdoutPipe()
				n.Must(err)
				launch(n, cmd)
				line, _ := bufio.NewReader(out).ReadString('\n')
				for range 2 {
					wantEqual(n, "the answer", httpText("http://"+regexp.MustCompile(`127\S+`).FindString(line)), want)
				}
			}
		})
		n.Case("debug of a finished pod", func(n *node.Node) {
			finish(n, pod("job", emptyDir("data"), emptyDir("other"), initStep("first", "echo 1 >/other/f", mounts("other")), app("job", "echo 2 >/data/f", mounts("data"))))
			wantMatch(n, runWith("cat /volumes/other/f /data/f", node.Podherd, "debug", "job", "-c", "job", "--image", node.BusyboxImage), `^1\n2\n\|\|0$`)
			wantMatch(n, runWith("", node.Podherd, "exec", "job", "--", "true"), `is not running`)
		})
		n.Case("debug of a crash loop", func(n *node.Node) {
			n.Apply(pod("loop", emptyDir("data"), app("web", "echo clue >/data/f; exit 1", mounts("data")))).WaitWaiting("web", "CrashLoopBackOff")
			wantMatch(n, runWith("hostname; cat /data/f", node.Podherd, "debug", "loop", "--image", node.BusyboxImage), `^loop\nclue\n\|\|0$`)
		})
		n.Case("debug restores the claim of a stopped StatefulSet", func(n *node.Node) {
			db := applyWorkload(n, "StatefulSet", "db", "volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOncePod], resources: {requests: {storage: 1Gi}}}}]",
				app("db", "echo run >>/data/f; trap exit TERM; say $(cat /data/f); . idle", mounts("data")))
			db.WaitMark("db run")
			n.CLI("stop", db.ref())
			wantMatch(n, runWith("cat /data/f; echo restored >/data/f", node.Podherd, "debug", db.ref(), "--image", node.BusyboxImage), `^run\n\|\|0$`)
			n.CLI("start", db.ref())
			db.WaitMark("db restored run")
		})
		n.Case("metrics", func(n *node.Node) {
			wantMatch(n, n.Kubectl("top", "pod"), `web +\d+m +\d+Mi`)
			wantMatch(n, n.Kubectl("top", "node"), `\d+m +\d+% +[1-9]\d*Mi +\d+%`)
			wantMatch(n, n.CLI("top", "pod", "web", "--containers"), `web +web +\d+m +\d+Mi`)
			wantMatch(n, n.CLI("top", "node"), `\d+m +[1-9]\d*Mi`)
			wantEqual(n, "the health", httpText("http://127.0.0.1:9464/healthz"), "ok\n")
			page := httpText("http://127.0.0.1:9464/metrics")
			parser := expfmt.NewTextParser(model.LegacyValidation)
			_, err := parser.TextToMetricFamilies(strings.NewReader(page))
			n.Must(err)
			const web = `\{namespace="default",pod="web",container="web"`
			wantMatch(n, page, `pod="web",phase="`+string(v1.PodRunning)+`"\} 1`, `restarts_total`+web+`\} 0`, `cpu_seconds_total`+web+`\} [0.]*[1-9]`,
				`working_set_bytes`+web+`\} [1-9]`, web+`,probe="readiness",result="success"\} [1-9]`, `start_duration_seconds_count [1-9]`)
		})
	})
}

func TestSessionsLeaveNothing(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		p := start(n, pod("web", app("web", exitsOnTerm)))
		// stuck starts a client that sends without end to a command that does not read, and reads nothing itself.
		stuck := func(mark string, args ...string) *exec.Cmd {
			cmd := exec.Command(node.Podherd, append(args, "-i", "web", "--", "sh", "-c", "sleep 7777 & mark "+mark+"; yes")...)
			zero, err := os.Open("/dev/zero")
			n.Must(err)
			defer zero.Close()
			cmd.Stdin = zero
			_, err = cmd.StdoutPipe()
			n.Must(err)
			launch(n, cmd)
			p.WaitMark(mark)
			return cmd
		}
		both := func(mark string) []*exec.Cmd {
			return []*exec.Cmd{stuck(mark+"-exec", "exec"), stuck(mark+"-debug", "debug", "--image", node.BusyboxImage)}
		}
		wantCleared := func(clients []*exec.Cmd) {
			for _, client := range clients {
				n.Must(client.Process.Kill())
			}
			n.Wait("the sessions to be cleared up", func() bool {
				folders, _ := filepath.Glob(node.RunDir + "/tasks/*/sessions/*")
				guests, _ := filepath.Glob(node.RunDir + "/sandboxes/*")
				return len(folders) == 0 && len(guests) == 1 && len(n.Processes("sleep 7777")) == 0
			})
		}
		wantCleared(both("vanish"))

		clients := both("crash")
		n.CrashAgent()
		wantCleared(clients)

		clients = both("stop")
		n.Stop(n.Agent)
		wantCleared(clients)
		n.StartAgent()
		p.WantCount("web start", 1)

		stuck("remove", "exec")
		p.Remove()
		p.WaitGone()
		n.WantNoLeaks()
	})
}
