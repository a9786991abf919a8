//go:build root && cluster

package cluster

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"golang.org/x/net/websocket"
	v1 "k8s.io/api/core/v1"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"podherd/test/internal/build"
	"podherd/test/internal/cluster"
	"podherd/test/internal/node"
)

// askNode sends a request such as "GET /pods", wants a status, and returns the body.
func askNode(c *cluster.Cluster, as cluster.Credential, request string, want int) string {
	c.Helper()
	method, target, _ := strings.Cut(request, " ")
	status, body, err := c.AskNode(as, method, target)
	c.Must(err)
	if status != want {
		c.Fatalf("%s: got %d, want %d: %s", request, status, want, body)
	}
	return body
}

func admin(c *cluster.Cluster) cluster.Credential { return c.CertificateFor("admin", "system:masters") }

// overWebSocket returns what arrives on one channel of a session, which the API server passes on untranslated.
func overWebSocket(c *cluster.Cluster, target, protocol string, channel byte, send string) (got string) {
	c.Helper()
	config, err := websocket.NewConfig("wss://"+cluster.Address+"/api/v1/namespaces/"+c.Namespace+"/pods/"+target, "https://localhost")
	c.Must(err)
	config.Protocol, config.TlsConfig = []string{protocol}, &tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{*admin(c).Certificate}}
	socket, err := websocket.DialConfig(config)
	c.Must(err)
	defer socket.Close()
	c.Must(socket.SetDeadline(time.Now().Add(node.Timeout)))
	if send != "" {
		c.Must(websocket.Message.Send(socket, []byte("\x00"+send)))
	}
	for frame := []byte(nil); websocket.Message.Receive(socket, &frame) == nil; {
		if len(frame) > 0 && frame[0] == channel {
			got += string(frame[1:])
		}
	}
	return got
}

func init() {
	share("PortAdmitsOnlyTheEntitled", func(c *cluster.Cluster) {
		c.StartPod(build.Pod("web", build.App("web", build.ExitsOnTerm))).WaitReady()
		nobody, foreign, entitled, scraper := c.TokenFor("nobody"), c.ForeignCertificate(), admin(c), c.TokenFor("scraper")
		c.Kubectl("create", "clusterrole", c.Namespace, "--verb=get", "--resource=nodes/metrics")
		c.Kubectl("create", "clusterrolebinding", c.Namespace, "--clusterrole="+c.Namespace, "--serviceaccount="+c.Namespace+":scraper")
		c.Wait("the role to count", func() bool {
			_, err := c.TryKubectl("auth", "can-i", "get", "nodes", "--subresource=metrics", "--as=system:serviceaccount:"+c.Namespace+":scraper")
			return err == nil
		})
		pod := c.Namespace + "/web"
		statuses := map[string]int{"GET /unknown": http.StatusNotFound}
		for _, path := range []string{"pods", "healthz", "configz", "logs/", "stats/summary", "containerLogs/" + pod + "/web",
			"metrics", "metrics/resource", "metrics/cadvisor", "metrics/probes", "metrics/slis"} {
			statuses["GET /"+path] = http.StatusOK
		}
		for _, path := range []string{"exec/" + pod + "/web?command=true&output=1", "attach/" + pod + "/web?output=1", "portForward/" + pod} {
			statuses["GET /"+path], statuses["POST /"+path] = http.StatusBadRequest, http.StatusBadRequest // they need an upgrade
		}
		for request, status := range statuses {
			askNode(c, cluster.Credential{}, request, http.StatusUnauthorized)
			askNode(c, cluster.Credential{Token: "made-up"}, request, http.StatusUnauthorized)
			askNode(c, foreign, request, http.StatusUnauthorized)
			askNode(c, nobody, request, http.StatusForbidden)
			askNode(c, entitled, request, status)
			if !strings.HasPrefix(request, "GET /metrics") {
				status = http.StatusForbidden
			}
			askNode(c, scraper, request, status)
		}
		wantEqual(c, "/healthz", c.Kubectl("get", "--raw", "/api/v1/nodes/"+c.Host+"/proxy/healthz"), "ok")
		wantMatch(c, askNode(c, entitled, "GET /configz", http.StatusOK), `^\{"kubeletconfig":\{`, `"clusterDomain":"cluster.local"`, `"maxPods":110`, `"evictionHard":\{.*"memory.available":"\d`, `"anonymous":\{"enabled":false\}`,
			`"imageGCLowThresholdPercent":80`, `"nodeLeaseDurationSeconds":40`)
		wantMatch(c, askNode(c, entitled, "GET /pods", http.StatusOK), `"kubernetes.io/config.source":"api"`)
		wantMatch(c, askNode(c, entitled, "GET /logs/", http.StatusOK), `>pods/<`)
	})

	share("PortReportsUsage", func(c *cluster.Cluster) {
		ready := v1.Probe{PeriodSeconds: 1, TimeoutSeconds: 30, ProbeHandler: v1.ProbeHandler{Exec: &v1.ExecAction{Command: []string{"true"}}}}
		const fill = `for file in /scratch/f /memory/f /tmp/f; do head -c 1048576 /dev/urandom >$file; done; echo filled; `
		p := c.StartPod(build.Pod("busy", build.EmptyDir("scratch"), build.Volume("memory", v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{Medium: v1.StorageMediumMemory}}),
			build.App("web", fill+build.ExitsOnTerm, build.Mounts("scratch"), build.Mounts("memory"), build.Readiness(ready))))
		p.WaitReady()
		as, of := admin(c), `namespace="`+c.Namespace+`",pod="busy"`
		for path, patterns := range map[string][]string{
			"/metrics":          {`^kubelet_running_pods [1-9]`, `^kubernetes_build_info\{git_version="v1\.\d+.*major="1"`, `^kubelet_certificate_manager_client_ttl_seconds [1-9]`},
			"/metrics/resource": {`^node_cpu_usage_seconds_total \S+ \d{13}$`, `^container_memory_working_set_bytes\{container="web",` + of + `\} \d{7,} \d{13}$`},
			"/metrics/cadvisor": {`^container_memory_rss\{container="web",id="/.+",image=".+",name=".+",` + of + `\} [1-9]`, `^container_network_receive_bytes_total\{.*` + of + `,interface="eth0"\}`},
			"/metrics/probes":   {`^prober_probe_total\{container="web",` + of + `.*"Readiness",result="successful"\} [1-9]`},
		} {
			text, parser := askNode(c, as, "GET "+path, http.StatusOK), expfmt.NewTextParser(model.LegacyValidation)
			_, err := parser.TextToMetricFamilies(strings.NewReader(text))
			c.Must(err)
			wantMatch(c, text, patterns...)
		}

		var summary stats.Summary
		var pod stats.PodStats
		c.Wait("the pod's storage in the summary", func() bool {
			summary = stats.Summary{}
			c.Must(json.Unmarshal([]byte(askNode(c, as, "GET /stats/summary", http.StatusOK)), &summary))
			if i := slices.IndexFunc(summary.Pods, func(pod stats.PodStats) bool { return pod.PodRef.Namespace == c.Namespace }); i >= 0 {
				pod = summary.Pods[i]
			}
			return pod.EphemeralStorage != nil
		})
		names := []string{summary.Node.SystemContainers[0].Name, summary.Node.SystemContainers[1].Name}
		for _, volume := range pod.VolumeStats {
			names = append(names, volume.Name)
		}
		wantMatch(c, fmt.Sprint(names), `^\[kubelet pods scratch kube-api-access-\w+ memory\]$`)
		for what, value := range map[string]*uint64{
			"the node's CPU": summary.Node.CPU.UsageNanoCores, "its memory": summary.Node.Memory.WorkingSetBytes, "its disk": summary.Node.Fs.CapacityBytes,
			"its images' disk": summary.Node.Runtime.ImageFs.CapacityBytes, "the pod's memory": pod.Memory.WorkingSetBytes, "its logs' disk": pod.Containers[0].Logs.CapacityBytes,
		} {
			wantEqual(c, what+" is above zero", *value > 0, true)
		}
	})

	share("SessionsOverWebSockets", func(c *cluster.Cluster) {
		const script = `echo hello >/tmp/index.html; httpd -p 127.0.0.1:8080 -h /tmp; say start; read -r word; echo "got $word"`
		p := c.StartPod(build.Pod("web", build.Policy(v1.RestartPolicyNever), build.App("web", script, func(c *v1.Container) { c.Stdin = true })))
		p.WaitReady()
		wantEqual(c, "an exec", overWebSocket(c, "web/exec?command=echo&command=hi&stdout=1&stderr=1", "channel.k8s.io", 1, ""), "hi\n")
		wantMatch(c, overWebSocket(c, "web/portforward?ports=8080", "v4.channel.k8s.io", 0, "GET / HTTP/1.0\r\n\r\n"), `^hello$`)
		wantEqual(c, "an attach", overWebSocket(c, "web/attach?stdin=1&stdout=1", "v4.channel.k8s.io", 1, "this\n"), "got this\n")
	})
}
