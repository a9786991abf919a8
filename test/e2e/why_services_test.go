//go:build root

package e2e

import (
	"net"
	"os"
	"testing"

	"podherd/test/internal/node"
)

func TestWhyOfWhatThePodsStatusHides(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		web := pod("web", grace(1), app("web", "httpd -p 8080 && httpd -p 127.0.0.1:9090; "+exitsOnTerm))
		web.Labels = map[string]string{"app": "web"}
		start(n, web)
		taken, err := net.Listen("tcp", ":30080")
		n.Must(err)
		defer taken.Close()
		for _, c := range []struct{ name, spec, reason, line, says string }{
			{"deaf", "selector: {app: web}\n  ports:\n  - port: 80\n    targetPort: 8081", "NotListening", "targetPort:", `port 8081/TCP of pod/web, where nothing listens.*:8080/TCP`},
			{"local", "selector: {app: web}\n  ports: [{port: 9090}]", "ListensOnOtherAddress", "", `only on 127.0.0.1:9090`},
			{"lost", "ports: [{port: 8080}]\n  selector: {app: wbe}", "SelectorMatchesNothing", "selector:", `pod/web has app=web`},
			{"taken", "type: NodePort\n  selector: {app: web}\n  ports:\n  - port: 8080\n    nodePort: 30080", "PortAlreadyAllocated", "nodePort:", `30080/TCP is taken by a program`},
			{"fine", "selector: {app: web}\n  ports: [{port: 8080}]", "", "", `leads to 1 pod\. Nothing is wrong`},
		} {
			putFile(n, c.name, "apiVersion: v1\nkind: Service\nmetadata: {name: "+c.name+"}\nspec:\n  "+c.spec+"\n")
			if d, _ := wantWhy(n, "svc/"+c.name, c.reason, c.says); c.line != "" {
				wantLine(n, d, c.line)
			}
		}
		wantWhy(n, "deaf.yaml", "NotListening")
		waitWhyNode(n, false, `(?s)has 4 problems.*service/deaf \(deaf.yaml:1\).*service/local.*service/lost.*service/taken`)

		// With cgroup v2, the kernel kills the whole container.
		reason := "ProcessOOMKilled"
		if _, err := os.Stat("/sys/fs/cgroup/cgroup.controllers"); err == nil {
			reason = "OutOfMemory"
		}
		n.Apply(pod("parent", grace(1), app("web", "sh -c 'x=x; while :; do x=$x$x; done'; "+exitsOnTerm, containerFields("resources: {limits: {memory: 32Mi}}"))))
		d, _ := wantWhy(n, "parent", reason, `ran out of memory`, `The limit is 32Mi`)
		wantLine(n, d, "memory: 32Mi")
		waitWhyNode(n, false, `(?s)pod/parent.*ran out of memory`)
	})
}
