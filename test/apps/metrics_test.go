//go:build root && apps

package apps

import (
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"podherd/test/internal/node"
)

const (
	promtool       = programs + "/promtool"
	appsTestdata   = node.Checkout + "/test/apps/testdata"
	nodeMetrics    = "/api/v1/nodes/" + node.Hostname + "/proxy/metrics"
	lastSuccessful = `kube_cronjob_status_last_successful_time\{namespace="default",cronjob="backup"\} \d+`
)

const besideTheMonitored = `
apiVersion: batch/v1
kind: CronJob
metadata: {name: tick}
spec:
  schedule: "@every 1s"
  concurrencyPolicy: Forbid
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, schedulingGates: [{name: never}], containers: [{name: app, image: "busybox:1"}]}}}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: far}
spec: {storageClassName: far, capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], local: {path: /tmp/server/share}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: far}
spec: {storageClassName: far, volumeName: far, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
`

// alertRules returns the rule file in the example's ConfigMap.
func alertRules(n *node.Node) string {
	var alerts v1.ConfigMap
	n.Must(yaml.UnmarshalStrict([]byte(n.ReadFile(examples+"/monitoring/alerts.yaml")), &alerts))
	return alerts.Data["podherd.yml"]
}

// waitForSeries returns the first page on which each pattern matches the whole of a line.
func waitForSeries(n *node.Node, scrape func() string, patterns ...string) (page string) {
	n.Helper()
	for _, pattern := range patterns {
		line := regexp.MustCompile("(?m)^" + pattern + "$")
		n.Wait(pattern, func() bool {
			if !line.MatchString(page) {
				page = scrape()
			}
			return line.MatchString(page)
		})
	}
	return page
}

func pageAt(url string) string {
	answer, err := (&http.Client{Timeout: node.Timeout}).Get(url)
	if err != nil {
		return err.Error()
	}
	defer answer.Body.Close()
	text, _ := io.ReadAll(answer.Body)
	return string(text)
}

// failABackup leaves the CronJob of monitored.yaml with a success and then a failure, and the folder with a refused file.
func failABackup(n *node.Node) {
	n.Helper()
	objects := func() string { return n.Kubectl("get", "--raw", "/metrics") }
	n.WriteFile(node.ManifestDir+"/monitored.yaml", n.ReadFile(appsTestdata+"/monitored.yaml"))
	n.WriteFile(node.ManifestDir+"/typo.yaml", "apiVersion: v1\nkind: Pdo\nmetadata: {name: typo}\n")
	waitForSeries(n, objects, `kube_cronjob_spec_suspend\{namespace="default",cronjob="backup"\} 0`)
	n.CLI("run", "cronjob/backup")
	waitForSeries(n, objects, lastSuccessful)
	n.CLI("run", "cronjob/backup")
	waitForSeries(n, objects, `kube_job_failed\{namespace="default",job_name="backup-.*",condition="true"\} 1`)
}

func TestAlertRulesHaveTheirMetrics(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		rules, tests := alertRules(n), n.ReadFile(appsTestdata+"/alerts_test.yml")
		n.WriteFile("/tmp/rules/podherd.yml", rules)
		n.WriteFile("/tmp/rules/tests.yml", tests)
		n.Exec(promtool, "check", "rules", "/tmp/rules/podherd.yml")
		n.Exec(promtool, "test", "rules", "/tmp/rules/tests.yml")
		guide := n.ReadFile(node.Checkout + "/docs/guides/monitoring.md")
		for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(rules, -1) {
			if !strings.Contains(tests, "alertname: "+alert[1]+"\n") || !strings.Contains(guide, "`"+alert[1]+"`") {
				n.Errorf("%s needs a test, and a place in the guide", alert[1])
			}
		}

		n.Must(os.MkdirAll("/tmp/server/share", 0o755))
		n.WriteFile(node.ManifestDir+"/beside.yaml", besideTheMonitored)
		failABackup(n)
		through := func(path string) func() string {
			return func() string { return n.Kubectl("get", "--raw", path) }
		}
		objects := waitForSeries(n, through("/metrics"),
			`podherd_manifest_file_state\{file="typo.yaml",state="Refused"\} 1`,
			`kube_deployment_status_replicas_ready\{namespace="default",deployment="web"\} 1`,
			`podherd_probe_results_total\{.*result="success"\} [1-9]\d*`,
			`kube_cronjob_status_last_schedule_time\{namespace="default",cronjob="tick"\} \d+`,
			`kube_pod_container_status_waiting_reason\{.*reason="CrashLoopBackOff"\} 1`)
		// No pod has this claim mounted.
		claims := waitForSeries(n, through(nodeMetrics), `kubelet_volume_stats_used_bytes\{namespace="default",persistentvolumeclaim="backups"\} 10[45]\d{4}`)
		cgroups := waitForSeries(n, through(nodeMetrics+"/cadvisor"),
			`container_cpu_cfs_throttled_periods_total\{container="app",.*pod="db-0"\} [1-9]\d*`, `container_spec_cpu_quota\{.*pod="db-0"\} 5000`)
		resources := waitForSeries(n, through(nodeMetrics+"/resource"), `pod_cpu_usage_seconds_total\{namespace="default",pod="db-0"\} .*`)
		_, noStalls := os.ReadFile("/proc/pressure/memory")
		for _, name := range regexp.MustCompile(`\b(kube|kubelet|container|podherd)_\w+`).FindAllString(rules, -1) {
			exported := strings.Contains(objects+claims+cgroups, "\n"+name+"{")
			if want := noStalls == nil || !strings.HasPrefix(name, "container_pressure_"); exported != want {
				n.Errorf("a rule uses %s; it is exported: %v", name, exported)
			}
		}
		if _, err := n.TryKubectl("get", "--raw", "/api/v1/nodes/other/proxy/metrics"); err == nil || !strings.Contains(err.Error(), "NotFound") {
			n.Errorf("another node's metrics: %v", err)
		}

		// The Job that succeeded has gone, and so does the agent that saw it.
		n.Stop(n.Agent)
		n.Agent.Flags = []string{"--metrics-address", "127.0.0.1:9464"}
		n.StartAgent()
		plain := func() string { return pageAt("http://127.0.0.1:9464/metrics") }
		n.WriteFile(node.ManifestDir+"/monitored.yaml", "kind: [")
		all := waitForSeries(n, plain, regexp.QuoteMeta(regexp.MustCompile(lastSuccessful).FindString(objects)),
			`podherd_manifest_file_state\{file="monitored.yaml",state="Stale"\} 1`, `podherd_claim_reachable\{.*"far"\} 1`,
			`kubelet_volume_stats_used_bytes\{.*"far"\} \d+`, `container_cpu_cfs_periods_total\{.*`)
		for _, page := range []string{objects, claims, cgroups, resources, all} {
			if result := node.RunWith(page, promtool, "check", "metrics"); result != "||0" {
				n.Errorf("promtool check metrics: %s", result)
			}
		}

		dead := n.MountDead("/tmp/server")
		defer dead.Release()
		waitForSeries(n, plain, `podherd_claim_reachable\{.*"far"\} 0`, `kubelet_volume_stats_used_bytes\{.*"backups"\} \d+`)
	})
}
