//go:build root

package e2e

import (
	"os"
	"os/exec"
	"regexp"
	"testing"

	"podherd/test/internal/node"
)

// waitWhyNode waits until "podherd why" matches a pattern, and exits with 1 or not.
func waitWhyNode(n *node.Node, well bool, pattern string) {
	n.Helper()
	var text []byte
	defer func() { n.Logf("podherd why:\n%s", text) }()
	n.Wait("why to say "+pattern, func() bool {
		why := exec.Command(node.Podherd, "why")
		text, _ = why.CombinedOutput()
		return why.ProcessState.Success() == well && regexp.MustCompile(pattern).Match(text)
	})
}

func TestWhyWithNoArgument(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		start(n, pod("fine", app("web", exitsOnTerm)))
		finish(n, pod("done", app("web", exitsAtOnce)))
		applyWorkload(n, "Deployment", "paused", "replicas: 1", app("web", exitsOnTerm)).WaitMark("web start")
		n.CLI("stop", "deploy/paused")
		waitWhyNode(n, true, `^node/\S+ is ready, with 3 pods\.`)

		big := applyWorkload(n, "Deployment", "big", "replicas: 20", app("web", exitsOnTerm, containerFields("resources: {requests: {cpu: 1000}}")))
		putFile(n, "typo", "{apiVersion: v1, kind: Pod, metadata: {name: typo}, spec: {contaners: []}}")
		n.Kill(n.Containerd)
		waitWhyNode(n, false, `(?s)has 3 problems.*containerd does not answer.*typo.yaml is not running.*contaners.*deployment/big .*0 of 20 pods ready.*Insufficient cpu`)

		n.StartContainerd()
		big.Remove()
		n.Must(os.Remove(node.ManifestDir + "/typo.yaml"))
		waitWhyNode(n, true, `is ready, with 3 pods`)

		putFile(n, "backup", `{apiVersion: batch/v1, kind: CronJob, metadata: {name: backup}, spec: {schedule: "@yearly", jobTemplate: {spec: {activeDeadlineSeconds: 1,
  template: {spec: {restartPolicy: Never, terminationGracePeriodSeconds: 1, containers: [{name: job, image: "`+node.BusyboxImage+`", command: [sleep, "100"]}]}}}}}}`)
		n.Wait("a run of the CronJob", func() bool { _, err := n.Try(node.Podherd, "run", "cronjob/backup"); return err == nil })
		waitWhyNode(n, false, `(?s)cronjob/backup .*job/backup-\S+ .*has failed`)
	})
}
