//go:build root

package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

const apiAddress = "127.0.0.1:7443"

func wantKubectlError(n *node.Node, pattern string, argv ...string) {
	n.Helper()
	_, err := n.TryKubectl(argv...)
	wantMatch(n, fmt.Sprint(err), pattern)
}

func TestKubectl(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Case("reads", func(n *node.Node) {
			spec := pod("read", sidecar("proxy", "echo from proxy; "+exitsOnTerm), app("web", "mkdir /trace/ran 2>/dev/null && echo first run && exit 4; echo one; echo two; "+exitsOnTerm))
			p := n.Apply(spec)
			p.WaitRestarted("web", 1)
			wantLogs(n, "one\ntwo\n", "read", "-c", "web")
			n.Kubectl("wait", "--for=condition=Ready", "pod/read")
			wantMatch(n, n.Kubectl("version"), `^Server Version: v1\.\d+\.0\+podherd$`)
			wantMatch(n, n.Kubectl("api-resources"), `^pods +po +v1 +true +Pod$`, `^nodes +no +v1 +false +Node$`)
			wantMatch(n, n.Kubectl("get", "pods", "-o", "wide", "--sort-by=.metadata.name"), `read +2/2 +Running +1 .* 10\.86\.`)
			wantMatch(n, n.Kubectl("get", "all"), `read +2/2 +Running`)
			wantMatch(n, n.Kubectl("get", "nodes,namespaces", "-o", "wide"), ` Ready .*containerd://\d`, `default +Active`)
			wantMatch(n, n.Kubectl("describe", "pod", "read"), `Exit Code: +4`, `Normal +Started`)
			wantMatch(n, n.Kubectl("describe", "node"), `Ready +True`, `InternalIP: +\d`, `default +read `)
			wantMatch(n, n.Kubectl("events", "--for", "pod/read"), `Started +Pod/read`)
			wantEqual(n, "the run before", n.Kubectl("logs", "read", "-c", "web", "--previous", "-f"), "first run\n")
			wantEqual(n, "the first bytes", n.Kubectl("logs", "read", "-c", "web", "--since-time=2001-01-01T00:00:00Z", "--limit-bytes=2"), "on")
			// kubectl keeps the containers in a map, and asks for them in any order.
			wantMatch(n, n.Kubectl("logs", "read", "--all-containers", "--tail=1", "--since=1h", "--timestamps"), `\A(\S+Z .*\n){2}\z`, `^\S+Z from proxy$`, `^\S+Z two$`)
		})
		n.Case("writes name the file", func(n *node.Node) {
			const file = node.ManifestDir + "/settings.yaml"
			n.WriteFile(file, "# settings\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings, namespace: shop}\n---\n"+
				"apiVersion: v1\nkind: Secret\nmetadata: {name: key}\nstringData: {a: b}\n")
			p := start(n, pod("fixed", app("web", exitsOnTerm)))
			for _, argv := range [][]string{
				{"apply", "-f", p.File()}, {"create", "-f", p.File()}, {"label", "pod", "fixed", "a=b"}, {"set", "image", "pod/fixed", "web=other"},
			} {
				wantKubectlError(n, `it comes from `+p.File()+`:1`, argv...)
			}
			edit := append([]string{"env", "KUBE_EDITOR=sed -i s/Always/OnFailure/", node.KubectlProgram}, n.KubectlArgs("edit", "pod", "fixed")...)
			wantMatch(n, runWith("", edit...), `(?s)it comes from `+p.File()+`:1.*\|1$`)
			wantKubectlError(n, `Forbidden.*`+file+`:2`, "delete", "cm", "settings", "-n", "shop")
			wantKubectlError(n, `put its manifest in `+node.ManifestDir, "create", "configmap", "new")
			wantKubectlError(n, `"podherd debug fixed --image IMAGE"`, "debug", "fixed", "--image=busybox")
			wantKubectlError(n, `"podherd debug POD --image IMAGE"`, "debug", "fixed", "--image=busybox", "--copy-to=copy")
			putFile(n, "backup", `{apiVersion: batch/v1, kind: CronJob, metadata: {name: backup, namespace: shop}, spec: {schedule: "@yearly", suspend: true,
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: job, image: busybox}]}}}}}}`)
			n.Wait("the CronJob", func() bool {
				_, err := n.Try(node.Podherd, "get", "cronjob", "backup", "-n", "shop")
				return err == nil
			})
			wantKubectlError(n, `"podherd run cronjob/backup -n shop"`, "create", "job", "now", "--from=cronjob/backup", "-n", "shop")
			wantKubectlError(n, `put its manifest in `+node.ManifestDir, "create", "secret", "generic", "new")
			n.WriteFile("/tmp/large", strings.Repeat(" ", 1<<20+1))
			wantKubectlError(n, `the limit is 1 MiB`, "create", "--raw", "/api/v1/namespaces/default/pods", "-f", "/tmp/large")
			n.Kubectl("get", "namespace", "shop")
		})
		n.Case("delete", func(n *node.Node) {
			p := start(n, pod("again", sidecar("proxy", exitsOnTerm), app("web", exitsOnTerm)))
			first := p.State().UID
			n.Kubectl("delete", "pod", "again")
			p.WaitMarks("web start", 2)
			if p.WaitReady().UID == first {
				n.Fatal("the pod kept its UID")
			}
			wantAtLeast(n, "from the app's exit to the sidecar's signal", p.WaitMark("proxy term")-p.WaitMark("web exit"), 0)
			wantEqual(n, "the answer", n.CLI("delete", "pod/again", "--grace-period=20"), "pod \"again\" deleted\n")
			p.WantCount("proxy exit", 2)
		})
	})
}

func TestKubectlWritesSurviveACrash(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		spec := pod("gated", app("web", exitsOnTerm))
		spec.Spec.ReadinessGates = []v1.PodReadinessGate{{ConditionType: "lb"}}
		gated := n.Apply(spec)
		stuck := start(n, pod("stuck", grace(600), app("web", ignoresTerm, preStop(execHook("mark web hook; await go")))))
		gated.WaitFor("its containers to be ready", func(s node.State) bool { return s.Is(v1.ContainersReady) })
		status := []string{"patch", "pod", "gated", "--subresource=status", "-p"}
		patch := func(kind, text string, ready bool) {
			n.Helper()
			n.Kubectl(append(status, text, "--type", kind)...)
			wantEqual(n, "readiness after "+text, gated.State().Is(v1.PodReady), ready)
		}
		patch("json", `[{"op":"add","path":"/status/conditions/-","value":{"type":"lb","status":"True"}}]`, true)
		patch("merge", `{"status":{"conditions":[{"type":"lb","status":"False"}]}}`, false)
		patch("strategic", `{"status":{"conditions":[{"type":"lb","status":"True"}]}}`, true)
		wantKubectlError(n, `"Ready" is not a condition that`, append(status, `{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`)...)
		wantKubectlError(n, `only the conditions of its readiness gates`, append(status, `{"status":{"phase":"Failed"}}`)...)

		n.Kubectl("delete", "pod", "stuck", "--grace-period=900", "--wait=false")
		stuck.WaitMark("web hook")
		n.CrashAgent()
		wantEqual(n, "readiness", gated.State().Is(v1.PodReady), true)
		wantEqual(n, "the grace period", stuck.State().DeletionGracePeriodSeconds, new(int64(900)))
		stuck.WantCount("web term", 0)
		n.Kubectl("delete", "pod", "stuck", "--grace-period=0", "--force")
		stuck.WaitMarks("web start", 2)
		stuck.WantCount("web term", 1)

		// A pod that is stopping because its file has gone can be hurried too.
		stuck.Remove()
		stuck.WaitMarks("web hook", 2)
		n.CLI("delete", "pod", "stuck", "--force")
		stuck.WaitGone()
		stuck.WantCount("web term", 2)
	})
}

func TestOnlyOurClientsGetIn(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		taken, err := net.Listen("tcp", apiAddress)
		n.Must(err)
		n.Agent.Flags = []string{"--socket-group", "4321"}
		n.Start()
		socket, err := os.Stat(node.RunDir + "/podherd.sock")
		n.Must(err)
		owner, _ := socket.Sys().(*syscall.Stat_t)
		wantEqual(n, "the socket", fmt.Sprint(socket.Mode().Perm(), owner.Uid, owner.Gid), "-rw-rw---- 0 4321")

		_, err = n.Try(node.Podherd, "kubeconfig")
		wantMatch(n, fmt.Sprint(err), "address already in use")
		n.Must(taken.Close())
		n.Wait("the port to open", func() bool { _, err := n.Try(node.Podherd, "kubeconfig"); return err == nil })
		for range 100 {
			silent, err := net.Dial("tcp", apiAddress)
			n.Must(err)
			n.Cleanup(func() { silent.Close() })
		}
		n.Kubectl("get", "pods")

		other := httptest.NewTLSServer(nil)
		other.Close()
		for _, certificate := range []*tls.Certificate{{}, &other.TLS.Certificates[0]} {
			stranger := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{
				InsecureSkipVerify:   true,
				GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate, nil },
			}}}
			const web = "/api/v1/namespaces/default/pods/web"
			for _, route := range []string{
				"GET /", "GET /version", "GET /api", "GET /apis", "GET /openapi/v2", "GET /healthz", "GET /metrics", "GET /api/v1/pods",
				"GET " + web + "/log", "POST " + web + "/exec", "POST " + web + "/portforward", "PATCH " + web + "/status", "DELETE " + web,
				"GET /apis/podherd/v1/manifests", "POST /apis/podherd/v1/kubeconfig", "POST /apis/podherd/v1/uncordon",
			} {
				method, path, _ := strings.Cut(route, " ")
				for _, scheme := range []string{"https://", "http://"} {
					req, err := http.NewRequest(method, scheme+apiAddress+path, nil)
					n.Must(err)
					if resp, err := stranger.Do(req); err == nil {
						body, _ := io.ReadAll(resp.Body)
						resp.Body.Close()
						n.Errorf("%s over %s was answered: %s %s", route, scheme, resp.Status, body)
					}
				}
			}
		}

		n.Must(os.Remove(node.StateDir + "/tls/authority.pem"))
		wantKubectlError(n, `tls: `, "get", "--raw", "/version")
		free := n.FillDisk("/var/lib")
		_, err = n.Try(node.Podherd, "kubeconfig")
		wantMatch(n, fmt.Sprint(err), "no space left")
		free()
		n.WriteFile(n.Kubeconfig(), n.CLI("kubeconfig"))
		n.Kubectl("get", "pods")
	})
}

// follow starts a kubectl that goes on, and returns a wait for its output.
func follow(n *node.Node, argv ...string) (client *exec.Cmd, waitFor func(pattern string)) {
	n.Helper()
	out, err := os.CreateTemp("", "kubectl")
	n.Must(err)
	defer out.Close()
	client = exec.Command(node.KubectlProgram, n.KubectlArgs(argv...)...)
	client.Stdout, client.Stderr = out, out
	n.Must(client.Start())
	return client, func(pattern string) {
		n.Helper()
		n.Wait(fmt.Sprint(argv, " to print ", pattern), func() bool { return regexp.MustCompile(pattern).MatchString(n.ReadFile(out.Name())) })
	}
}

func TestKubectlStreams(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		p := start(n, pod("loud", app("web", stopsAfter(`yes "$(seq -s , 999)" | head -n 2000; echo last`), postStart(execHook("echo first > /proc/1/fd/1")))))
		watch, watched := follow(n, "get", "pods", "-w")
		events, told := follow(n, "events", "-w")
		nodes, nodeIs := follow(n, "get", "nodes", "-w")
		reader, read := follow(n, "logs", "loud", "-f")
		frozen, frozenRead := follow(n, "logs", "loud", "-f")
		watched(`loud +1/1 +Running`)
		nodeIs(` Ready `)
		read("first")
		frozenRead("first")
		n.Must(frozen.Process.Signal(syscall.SIGSTOP))

		p.Remove()
		p.WaitGone()
		watched(`Terminating`)
		told(`Killing`)
		n.Must(reader.Wait())
		read(`last\n$`)

		n.Stop(n.Containerd)
		nodeIs(`NotReady`)
		n.StartContainerd()
		n.Kubectl("wait", "--for=condition=Ready", "node", "--all")

		for _, client := range []*exec.Cmd{watch, events, nodes, frozen} {
			n.Must(client.Process.Kill())
			_ = client.Wait() // killed
		}
		// In state 01 or 08, a connection from port 7443 is still the agent's.
		open := regexp.MustCompile(`: 0100007F:1D13 \S+ 0[18] `)
		n.Wait("the agent to close its connections", func() bool { return !open.MatchString(n.ReadFile("/proc/net/tcp")) })
	})
}
