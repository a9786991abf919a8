//go:build root

package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"podherd/test/internal/node"
)

const accountDir = "/var/run/secrets/kubernetes.io/serviceaccount"

// podCaller calls the API from the node, with what a pod was given.
type podCaller struct {
	n           *node.Node
	token, host string
	client      *http.Client
}

func callerOf(n *node.Node, name string) podCaller {
	n.Helper()
	inside := func(script string) string { return strings.TrimSpace(n.CLI("exec", name, "--", "sh", "-c", script)) }
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(inside("cat " + accountDir + "/ca.crt")))
	return podCaller{n, inside("cat " + accountDir + "/token"), inside("echo $KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT"), &http.Client{
		Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}, Timeout: 2 * time.Minute,
	}}
}

func (c podCaller) open(method, path string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(c.n.Context(), method, "https://"+c.host+path, nil)
	c.n.Must(err)
	request.Header.Set("Authorization", "Bearer "+c.token)
	return c.client.Do(request)
}

// status is 0 if there is no answer.
func (c podCaller) status(method, path string) int {
	answer, err := c.open(method, path)
	if err != nil {
		return 0
	}
	_ = answer.Body.Close()
	return answer.StatusCode
}

func (c podCaller) await(path string, status int) {
	c.n.Helper()
	c.n.Wait(fmt.Sprint(status, " for ", path), func() bool { return c.status(http.MethodGet, path) == status })
}

// wantWatchEndedBy fails if the watch outlasts the client's timeout.
func (c podCaller) wantWatchEndedBy(change func()) {
	c.n.Helper()
	answer, err := c.open(http.MethodGet, "/api/v1/pods?watch=1")
	if c.n.Must(err); answer.StatusCode != http.StatusOK {
		c.n.Fatalf("the watch got %s", answer.Status)
	}
	defer func() { _ = answer.Body.Close() }()
	change()
	_, err = io.Copy(io.Discard, answer.Body)
	c.n.Must(err)
}

func TestPodsReadTheAPI(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		bind := func(account, role string) {
			putFile(n, "binding-"+account, fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: %q},
				roleRef: {kind: ClusterRole, name: %s}, subjects: [{kind: ServiceAccount, namespace: default, name: %[1]s}]}`, account, role))
		}
		n.DenyByDefault()
		// The token's folder is inside this one, which is read-only.
		putObject(n, "Secret", "hidden", "stringData: {a: b}")
		secret, around := specFields("volumes: [{name: s, secret: {secretName: hidden}}]"), containerFields("volumeMounts: [{name: s, mountPath: /var/run/secrets}]")
		plain := start(n, pod("plain", secret, app("web", `trap 'exit 0' TERM; say start; say token $(ls `+accountDir+`) $KUBERNETES_SERVICE_HOST end
			until rm /tmp/again 2>/dev/null; do sleep 0.1; done`, around)))
		plain.WaitMark("web token end")
		if _, err := os.Stat(node.StateDir + "/tls/pods-tokens.pem"); err == nil || strings.Contains(n.CLI("get", "services"), "kubernetes") {
			n.Error("a node without tokens has a key or a Service for them")
		}

		putObject(n, "ServiceAccount", "robot", "imagePullSecrets: [{name: registry}]")
		bind("robot", "view")
		robot := start(n, pod("robot", specFields("serviceAccountName: robot"), secret, app("web", exitsOnTerm, around)))
		if secrets := robot.State().Spec.ImagePullSecrets; len(secrets) != 1 {
			n.Errorf("the account's pull secrets: %v", secrets)
		}
		caller := callerOf(n, "robot")
		caller.await("/api/v1/pods", http.StatusOK)
		// From the pod's network: the server answers even plain HTTP, with a refusal.
		wantMatch(n, n.CLI("exec", "robot", "--", "sh", "-c", "cat "+accountDir+"/namespace; echo; printf 'GET / HTTP/1.0\\r\\n\\r\\n' | nc -w 30 $KUBERNETES_SERVICE_HOST 443; true"),
			`^default$`, `400 Bad Request`)
		wantMatch(n, lookUp("udp", "kubernetes.default.svc.cluster.local", dns.TypeA), `10\.96\.0\.1$`)
		wantMatch(n, n.CLI("why", "service/kubernetes"), "leads to the agent's API")
		wantMatch(n, n.CLI("get", "endpoints", "kubernetes"), `10\.96\.0\.1:443`)
		caller.await("/api/v1/namespaces/default/secrets/hidden", http.StatusForbidden)
		robot.WaitEvent("APIForbidden", `{apiGroups: [""], resources: ["secrets"], verbs: [get]}`)
		why, _ := n.Try(node.Podherd, "why", "robot")
		wantMatch(n, why, "APIForbidden", "kubectl auth can-i")

		bind("robot", "cluster-admin")
		caller.await("/api/v1/namespaces/default/secrets/hidden", http.StatusOK)
		const own = "/api/v1/namespaces/default/pods/robot"
		for request, want := range map[string]int{
			"GET " + own + "/log": 200, "GET /version": 200, "GET /metrics": 200, "DELETE " + own: 403, "PATCH " + own + "/status": 403,
			"GET " + own + "/exec?command=id&stdout=1": 403, "GET " + own + "/portforward": 403, "GET /apis/podherd/v1/manifests": 403,
			"POST /apis/podherd/v1/kubeconfig": 403, "GET /version/../apis/podherd/v1/manifests": 400,
		} {
			if method, path, _ := strings.Cut(request, " "); caller.status(method, path) != want {
				n.Errorf("%s: got %d, want %d", request, caller.status(method, path), want)
			}
		}
		const asRobot = "--as=system:serviceaccount:default:robot"
		for question, want := range map[string]bool{
			"list pods": true, "delete pods": true, "create pods --subresource=exec": true, "create deployments": false,
			"list secrets " + asRobot: true, "delete pods " + asRobot: false, "list pods --as=nobody": false,
		} {
			if _, err := n.TryKubectl(append([]string{"auth", "can-i"}, strings.Fields(question)...)...); (err == nil) != want {
				n.Errorf("can-i %s: %v", question, err)
			}
		}
		wantMatch(n, n.Kubectl("auth", "can-i", "--list", asRobot), `^\*\.\* .*\[get list watch\]`)
		wantMatch(n, n.Kubectl("auth", "whoami", asRobot), "system:serviceaccounts:default")
		if _, err := n.TryKubectl("delete", "pod", "robot", asRobot); err == nil {
			n.Error("--as was ignored")
		}
		wantMatch(n, n.CLI("describe", "clusterrolebinding", "robot"), `ClusterRole/cluster-admin`)
		wantMatch(n, n.Kubectl("describe", "clusterrole", "edit"), `secrets .*\[get list watch\]`)
		n.AddRemoteHost().Do(func() {
			if conn, err := net.DialTimeout("tcp", caller.host, 300*time.Millisecond); err == nil {
				_ = conn.Close()
				n.Error("another machine reaches the API")
			}
		})

		n.CrashAgent()
		caller.await("/api/v1/pods", http.StatusOK)
		caller.wantWatchEndedBy(func() { bind("robot", "missing") })
		caller.await("/api/v1/pods", http.StatusForbidden)
		bind("robot", "view")
		caller.await("/api/v1/pods", http.StatusOK)

		// A new binding restarts nothing, and the container's next run has the token.
		bind("default", "view")
		plain.WaitEvent("NoToken", "podherd delete pod plain")
		plain.WantCount("web start", 1)
		n.CLI("exec", "plain", "--", "sh", "-c", "mkdir -p /tmp; touch /tmp/again")
		plain.WaitMark("web token ca.crt namespace token 10.96.0.1 end")
		plain.WaitRestarted("web", 1)
		if why, _ := n.Try(node.Podherd, "why", "plain"); strings.Contains(why, "NoToken") {
			n.Errorf("the warning outlasts its cause:\n%s", why)
		}

		// Lost keys are replaced, in the pods' files too.
		n.Kill(n.Agent)
		n.Exec("sh", "-c", "cd "+node.StateDir+"/tls; rm pods-tokens.pem; echo damaged >pods-authority.pem")
		n.StartAgent()
		old := caller.token
		n.Wait("new files", func() bool {
			caller = callerOf(n, "robot")
			return caller.status(http.MethodGet, "/api/v1/pods") == http.StatusOK
		})
		stale := caller
		stale.token = old
		stale.await("/api/v1/pods", http.StatusUnauthorized)
		robot.WantCount("web start", 1)

		caller.wantWatchEndedBy(robot.Remove)
		caller.await("/api/v1/pods", http.StatusUnauthorized)
	})
}
