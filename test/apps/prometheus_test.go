//go:build root && apps

package apps

import (
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"podherd/test/internal/image"
	"podherd/test/internal/node"
)

func TestPrometheusAlertsOnAFailedBackupAndARefusedFile(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		files, err := image.Programs(map[string]string{"/bin/prometheus": programs + "/prometheus"})
		n.Must(err)
		name := regexp.MustCompile(`image: (\S+)`).FindStringSubmatch(n.ReadFile(examples + "/monitoring/prometheus.yaml"))[1]
		n.AddImages(n.Busybox().With("docker.io/"+name, files...))
		n.Start()
		n.Cleanup(func() {
			if n.Failed() {
				log, _ := n.Try(node.Podherd, "logs", "-n", "monitoring", "prometheus-0")
				n.Logf("Prometheus' log:\n%s", log)
			}
		})
		n.CLI("apply", "-f", examples+"/monitoring", "--wait")
		failABackup(n)

		address := n.Kubectl("get", "service", "prometheus", "-n", "monitoring", "-o", "jsonpath={.spec.clusterIP}")
		found := func(query string) bool {
			var answer struct {
				Data struct{ Result []json.RawMessage }
			}
			text := pageAt(fmt.Sprintf("http://%s:9090/api/v1/query?query=%s", address, url.QueryEscape(query)))
			return json.Unmarshal([]byte(text), &answer) == nil && len(answer.Data.Result) > 0
		}
		for _, query := range []string{
			`ALERTS{alertstate="firing",alertname="ManifestRefused",file="typo.yaml"}`,
			`ALERTS{alertstate="firing",alertname="CronJobFailed",namespace="default",cronjob="backup"}`,
			`orders_total{job="pods",namespace="default",pod=~"web-.*"} == 7`,
			`prometheus_build_info{job="services",service="prometheus",pod="prometheus-0"}`,
			`kubelet_volume_stats_capacity_bytes{namespace="monitoring",persistentvolumeclaim="data-prometheus-0"}`,
			`container_memory_working_set_bytes{container="prometheus"} / container_spec_memory_limit_bytes < 1`,
		} {
			n.Wait(query, func() bool { return found(query) })
		}
		if log := n.CLI("logs", "-n", "monitoring", "prometheus-0"); strings.Contains(log, "level=error") || strings.Contains(log, "Evaluating rule failed") {
			n.Error("Prometheus has logged an error")
		}
	})
}
