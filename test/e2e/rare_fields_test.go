//go:build root

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

// TestRareFields has the fields that no other story sets, many to a pod.
func TestRareFields(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		n.AddImages(n.Server())
		n.Start()
		putObject(n, "ConfigMap", "map", "data: {a: one, b: two}")
		putObject(n, "Secret", "secret", "stringData: {a: three, b: four}")

		n.Case("items, modes, owners and optional sources", func(n *node.Node) {
			finish(n, pod("files", specFields(`os: {name: linux}, volumes: [
				{name: map, configMap: {name: map, defaultMode: 0440, defaultUser: 1, items: [{key: a, path: x}, {key: b, path: z, mode: 0400}]}},
				{name: secret, secret: {secretName: secret, defaultUser: 2}},
				{name: down, downwardAPI: {defaultMode: 0404, defaultUser: 3, items: [
					{path: memory, resourceFieldRef: {containerName: job, resource: requests.memory, divisor: 1Mi}},
					{path: name, mode: 0444, user: 4, fieldRef: {apiVersion: v1, fieldPath: metadata.name}}]}},
				{name: all, projected: {defaultMode: 0600, defaultUser: 5, sources: [{configMap: {name: map, items: [{key: b, path: m}]}},
					{secret: {name: secret, items: [{key: b, path: s}]}}, {secret: {name: none, optional: true}}]}},
				{name: nomap, configMap: {name: none, optional: true}}, {name: nosecret, secret: {secretName: none, optional: true}}]`), emptyDir("work"),
				initStep("write", "echo OTHER=\"'x'\" >/work/env", mounts("work")),
				app("job", `for f in /map/* /secret/* /down/* /all/*; do echo $f $(cat $f) $(stat -Lc '%a %u' $f); done; echo $(ls /nomap /nosecret) ${KEY-unset} ${FILED-unset}`,
					containerFields(`resources: {requests: {memory: 8Mi}}, envFrom: [{configMapRef: {name: none, optional: true}}], env: [
					{name: KEY, valueFrom: {secretKeyRef: {name: secret, key: none, optional: true}}},
					{name: FILED, valueFrom: {fileKeyRef: {volumeName: work, path: env, key: FILED, optional: true}}}]`),
					mounts("map"), mounts("secret"), mounts("down"), mounts("all"), mounts("nomap"), mounts("nosecret"))))
			wantLogs(n, "/map/x one 440 1\n/map/z two 400 1\n/secret/a three 644 2\n/secret/b four 644 2\n/down/memory 8 404 3\n/down/name files 444 4\n"+
				"/all/m two 600 5\n/all/s four 600 5\n/nomap: /nosecret: unset unset\n", "files", "-c", "job")
		})

		n.Case("files of the node, a read-only claim, huge pages and a message", func(n *node.Node) {
			socket, err := net.Listen("unix", "/run/app.sock")
			n.Must(err)
			defer func() { _ = socket.Close() }()
			n.WriteFile("/var/lib/present", "here")
			putObject(n, "PersistentVolumeClaim", "sealed", "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}")
			p := finish(n, pod("kinds", specFields(`volumes: [{name: claim, persistentVolumeClaim: {claimName: sealed, readOnly: true}}, {name: huge, emptyDir: {medium: HugePages}}]`),
				hostPath("socket", "/run/app.sock", v1.HostPathSocket), hostPath("file", "/var/lib/present", v1.HostPathFile), hostPath("made", "/var/lib/made", v1.HostPathFileOrCreate),
				app("job", `(stat -c %F /socket /file /made; awk '$2 == "/huge" {print $3}' /proc/mounts; touch /claim/x) >/tmp/said 2>&1; true`,
					containerFields("terminationMessagePath: /tmp/said"), mounts("socket"), mounts("file"), mounts("made"), mounts("claim"), mounts("huge"))))
			wantEqual(n, "the message", p.State().Container("job").State.Terminated.Message,
				"socket\nregular file\nregular empty file\nhugetlbfs\ntouch: /claim/x: Read-only file system\n")
			n.Apply(pod("wrong-kind", hostPath("file", "/var/lib/present", v1.HostPathSocket), app("web", exitsOnTerm, mounts("file")))).WaitEvent("FailedMount", "is not a socket")
		})

		n.Case("what the pod says for all its containers", func(n *node.Node) {
			n.Apply(pod("non-root", specFields("securityContext: {runAsNonRoot: true}"), app("web", exitsOnTerm))).WaitEvent("Failed", "image will run as root")
			n.Apply(pod("armoured", specFields("securityContext: {appArmorProfile: {type: Localhost, localhostProfile: no-such-profile}}"), app("web", exitsOnTerm))).WaitEvent("Failed", "AppArmor")
			n.Apply(pod("no-pull", specFields("volumes: [{name: image, image: {reference: 'absent:1', pullPolicy: Never}}]"), app("web", exitsOnTerm, mounts("image")))).
				WaitWaiting("web", "ErrImageNeverPull")
		})

		n.Case("a Service's ports, and its variables", func(n *node.Node) {
			s := addService(n, "linked", `type: LoadBalancer, selector: {app: linked}, clusterIPs: [10.96.7.7], ipFamilies: [IPv4], ipFamilyPolicy: SingleStack,
				externalTrafficPolicy: Local, internalTrafficPolicy: Local, allocateLoadBalancerNodePorts: false,
				sessionAffinity: ClientIP, sessionAffinityConfig: {clientIP: {timeoutSeconds: 420}},
				ports: [{name: a, port: 81, targetPort: 6060, nodePort: 30081, appProtocol: greeting}, {name: b, port: 82}]`)
			wantEqual(n, "the node port that was not asked for", s.Spec.Ports[1].NodePort, 0)
			p := start(n, greeter("unlinked", "linked", specFields("enableServiceLinks: false, securityContext: {seLinuxOptions: {type: spc_t}}"),
				app("web", "say ${LINKED_PORT-unset} $(id -g); "+exitsOnTerm, containerFields("securityContext: {runAsGroup: 6}"))))
			p.WantCount("web unset 6", 1)
			waitGreeters(n, "tcp", "10.96.7.7:81", "unlinked")
			waitGreeters(n, "tcp", node.Address+":30081", "unlinked")
			wantMatch(n, n.Exec("nft", "list", "table", "ip", "podherd"), "timeout 7m")
			wantMatch(n, n.CLI("get", "endpointslices", "-o", "yaml"), "appProtocol: greeting")
		})

		n.Case("probes of another host, by HTTP/2 and by gRPC over TLS", func(n *node.Node) {
			other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
			defer other.Close()
			there := fmt.Sprintf("{host: 127.0.0.1, port: %d}", other.Listener.Addr().(*net.TCPAddr).Port)
			const pace = ", periodSeconds: 1, timeoutSeconds: 30, failureThreshold: 100}"
			p := n.Prepare(pod("probed",
				server(containerFields("startupProbe: {httpGet: {port: 8080, path: /version/2, protocol: HTTP2}"+pace+", readinessProbe: {grpc: {port: 9443, service: up, mode: TLS}"+pace)),
				app("web", exitsOnTerm, containerFields("startupProbe: {tcpSocket: "+there+pace+", readinessProbe: {httpGet: "+there+pace))))
			p.Set("up")
			p.Save()
			waitUp(p)
		})

		n.Case("a delayed probe, a rule for other codes, a stop signal and a TCP hook", func(n *node.Node) {
			late := execProbe("mark probe", 1)
			late.InitialDelaySeconds = 3
			applied := n.Now()
			p := n.Apply(pod("timed", specFields("os: {name: linux}"), app("web", `trap 'say usr1; exit 0' USR1; `+firstRun("exit 7"), readiness(late),
				containerFields(`lifecycle: {stopSignal: SIGUSR1, preStop: {tcpSocket: {port: 80}}},
				restartPolicy: Never, restartPolicyRules: [{action: Restart, exitCodes: {operator: NotIn, values: [0]}}]`))))
			p.WaitMarks("web start", 2)
			wantAtLeast(n, "until the first probe", p.WaitMark("probe")-applied, 3*time.Second)
			p.Remove()
			p.WaitMark("web usr1")
			p.WaitEvent("FailedPreStopHook", "")
			p.WantCount("web term", 0)
		})
	})
}

func TestOwnCNIConfiguration(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		const list = `{"cniVersion": "0.4.0", "name": "own", "plugins": [{"type": "bridge", "bridge": "own0", "isGateway": true, "mtu": 1400,
			"ipam": {"type": "host-local", "subnet": "%s", "dataDir": "/run/own-leases"}}]}`
		n.WriteFile("/tmp/networks/10-first.conflist", fmt.Sprintf(list, "10.7.0.0/24"))
		n.WriteFile("/tmp/networks/20-second.conflist", fmt.Sprintf(list, "10.8.0.0/24"))
		n.Agent.Flags = []string{"--cni-conf-dir", "/tmp/networks"}
		n.Start()
		p := start(n, pod("own", app("web", "say $(hostname -i) $(cat /sys/class/net/eth0/mtu); "+exitsOnTerm)))
		p.WantCount("web 10.7.0.2 1400", 1)
		wantEqual(n, "a closed port at the pod's address", refused(p.State().Status.PodIP+":80"), true)
		withHostPort := n.Apply(pod("exposed", app("web", exitsOnTerm, containerFields("ports: [{containerPort: 80, hostPort: 18000}]"))))
		withHostPort.WaitEvent("FailedCreatePodSandBox", "has the capability portMappings")
		n.RemoveAllPods()
		wantEqual(n, "the leases that are left", n.Exec("find", "/run/own-leases", "-name", "10.*"), "")
	})
}
