//go:build root

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"podherd/test/internal/node"
)

// A workload is an object whose pods share one trace.
type workload struct {
	*node.Pod
	node       *node.Node
	kind, name string
}

// applyWorkload writes or rewrites an object. spec is the inside of a YAML flow mapping, less the template and selector.
func applyWorkload(n *node.Node, kind, name, spec string, parts ...part) workload {
	n.Helper()
	w := workload{n.Prepare(pod(name, parts...)), n, kind, name}
	template := v1.PodTemplateSpec{Spec: w.Spec.Spec}
	template.Labels = map[string]string{"app": name}
	text, err := yaml.Marshal(template)
	n.Must(err)
	text, err = yaml.YAMLToJSON(text)
	n.Must(err)
	group, body := "apps", fmt.Sprintf("selector: {matchLabels: {app: %s}}, template: %s", name, text)
	switch kind {
	case "Job":
		group, body = "batch", fmt.Sprintf("template: %s", text)
	case "CronJob":
		group, body = "batch", fmt.Sprintf("jobTemplate: {spec: {template: %s}}", text)
	}
	draft := "/etc/podherd/" + name + ".draft"
	n.WriteFile(draft, fmt.Sprintf("{apiVersion: %s/v1, kind: %s, metadata: {name: %s}, spec: {%s, %s}}", group, kind, name, body, spec))
	n.Must(os.Rename(draft, w.File()))
	return w
}

func (w workload) pods() []v1.Pod {
	return slices.DeleteFunc(w.node.Pods(), func(p v1.Pod) bool { return p.Labels["app"] != w.name })
}

func (w workload) ref() string { return strings.ToLower(w.kind) + "/" + w.name }

func waitObject[T any](n *node.Node, path, what string, matches func(*T) bool) (object T) {
	n.Helper()
	n.Wait(path+": "+what, func() (ok bool) {
		found, err := node.Get[T](path)
		object = found
		return err == nil && matches(&object)
	})
	return object
}

func (w workload) waitRolledOut(generation int64) appsv1.Deployment {
	w.node.Helper()
	return waitObject(w.node, "/apis/apps/v1/namespaces/default/deployments/"+w.name, "rolled out", func(d *appsv1.Deployment) bool {
		s, want := d.Status, *d.Spec.Replicas
		return s.ObservedGeneration == generation && s.Replicas == want && s.UpdatedReplicas == want && s.AvailableReplicas == want && *s.TerminatingReplicas == 0
	})
}

func waitJob(n *node.Node, name string, condition batchv1.JobConditionType) batchv1.Job {
	n.Helper()
	return waitObject(n, "/apis/batch/v1/namespaces/default/jobs/"+name, string(condition), func(job *batchv1.Job) bool {
		return slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool { return c.Type == condition })
	})
}

// serving is an app that is ready once it has set its traps.
func serving(name string) part {
	return app(name, `trap 'say term; say exit; exit 0' TERM; echo I am `+name+`; say start; touch /tmp/up; . idle`, readiness(execProbe("test -e /tmp/up", 1)))
}

func TestDeploymentSurvivesABadVersion(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const spec = "replicas: 2, progressDeadlineSeconds: %d, strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}"
		w := applyWorkload(n, "Deployment", "web", fmt.Sprintf(spec, 600), serving("v1"))
		w.waitRolledOut(1)
		wantEqual(n, "logs", n.CLI("logs", "deploy/web"), "I am v1\n")
		wantMatch(n, n.CLI("get", "deploy"), `^web +2/2 +2 +2 `)

		applyWorkload(n, "Deployment", "web", fmt.Sprintf(spec, 1), app("bad", exitsOnTerm, readiness(execProbe("false", 1))))
		w.WaitMark("bad start")
		waitObject(n, "/apis/apps/v1/namespaces/default/deployments/web", "timed out", func(d *appsv1.Deployment) bool {
			return d.Status.Conditions[1].Reason == "ProgressDeadlineExceeded"
		})
		n.CrashAgent()
		n.PowerCut()
		n.Start()
		w.WaitMarks("v1 start", 4)
		w.WaitMarks("bad start", 2)
		w.WantCount("v1 term", 0)

		applyWorkload(n, "Deployment", "web", fmt.Sprintf(spec, 600), serving("v2"))
		w.waitRolledOut(3)
		w.WantCount("v2 start", 2)
		wantAtLeast(n, "the last old pod's SIGTERM", w.Times("v1 term")[1], w.Times("v2 start")[1])
		wantMatch(n, n.CLI("get", "rs"), `^web-\w+ +2 +2 +2 `, `^web-\w+ +0 +0 +0 `)

		n.Kubectl("rollout", "restart", "deploy/web")
		wantMatch(n, n.Kubectl("rollout", "status", "deploy/web"), "successfully rolled out")
		w.WantCount("v2 start", 4)
		wantMatch(n, n.CLI("rollout", "status", "deploy/web")+n.CLI("rollout", "history", "deploy/web"), "successfully rolled out", `^4 +2 `)
		wantMatch(n, n.CLI("describe", "deploy", "web"), "2 desired . 2 updated", "Scaled up replica set")
		for _, write := range [][]string{{"scale", "--replicas=3"}, {"rollout", "undo"}, {"rollout", "pause"}} {
			_, err := n.TryKubectl(append(write, "deploy/web")...)
			wantMatch(n, fmt.Sprint(err), `web.yaml:1`)
		}
		wantMatch(n, n.Kubectl("rollout", "history", "deploy/web"), `^4 +<none>`)
		wantMatch(n, n.Kubectl("describe", "deploy/web"), `^NewReplicaSet: +web-\w+ \(2/2`, "Scaled up replica set")
	})
}

func TestWorkloads(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Case("Recreate waits for the old pod", func(n *node.Node) {
			w := applyWorkload(n, "Deployment", "recreated", "strategy: {type: Recreate}", app("v1", stopsAfter("sleep 1")))
			w.WaitMark("v1 start")
			applyWorkload(n, "Deployment", "recreated", "strategy: {type: Recreate}", serving("v2"))
			w.WantOrder("v1 term", "v1 exit", "v2 start")
		})
		n.Case("a change of configuration rolls", func(n *node.Node) {
			const file = `{apiVersion: v1, kind: ConfigMap, metadata: {name: colour}, data: {C: %s}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: painted}, spec: {selector: {matchLabels: {app: painted}}, template: {
  metadata: {labels: {app: painted}, annotations: {podherd/restart-on-config-change: "true"}},
  spec: {terminationGracePeriodSeconds: 0, containers: [{name: web, image: %q, command: [sh, -c, 'echo $C; . idle'], envFrom: [{configMapRef: {name: colour}}]}]}}}}`
			for i, colour := range []string{"red", "blue"} {
				n.WriteFile(node.ManifestDir+"/painted.yaml", fmt.Sprintf(file, colour, node.BusyboxImage))
				n.Wait(colour, func() bool { out, _ := n.Try(node.Podherd, "logs", "deploy/painted"); return out == colour+"\n" })
				wantEqual(n, "replica sets", strings.Count(n.CLI("get", "rs", "-l", "app=painted", "-o", "name"), "\n"), i+1)
			}
		})
		n.Case("a StatefulSet keeps its order and its data", func(n *node.Node) {
			const spec = "replicas: %d, serviceName: db, volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]"
			version := func(v string) part {
				return app("db", `trap 'say exit $HOSTNAME; exit 0' TERM; echo `+v+` >>/data/seen; say $HOSTNAME $(cat /data/seen); touch /tmp/up; . idle`,
					mounts("data"), readiness(execProbe("test -e /tmp/up", 1)))
			}
			w := applyWorkload(n, "StatefulSet", "db", fmt.Sprintf(spec, 2), version("a"))
			w.WantOrder("db db-0 a", "db db-1 a")
			applyWorkload(n, "StatefulSet", "db", fmt.Sprintf(spec, 2), app("db", "say broken; exit 1", readiness(execProbe("false", 1))))
			w.WaitMark("db broken")
			w.WantCount("db exit db-0", 0)
			applyWorkload(n, "StatefulSet", "db", fmt.Sprintf(spec, 2), version("b"))
			w.WantOrder("db db-1 a b", "db exit db-0", "db db-0 a b")
			applyWorkload(n, "StatefulSet", "db", fmt.Sprintf(spec, 0), version("b"))
			n.Wait("the pods to go", func() bool { return len(w.pods()) == 0 })
			applyWorkload(n, "StatefulSet", "db", fmt.Sprintf(spec, 1), version("c"))
			w.WaitMark("db db-0 a b c")
			wantMatch(n, n.Kubectl("rollout", "status", "sts/db"), "roll.*complete")
			wantMatch(n, n.Kubectl("get", "sts"), `^db +1/1 `)
			wantMatch(n, n.Kubectl("describe", "sts/db"), `^Pods Status: +1 Running`, `^ +Name: +data`)
		})
		n.Case("a DaemonSet has one pod if the node matches", func(n *node.Node) {
			w := applyWorkload(n, "DaemonSet", "shipper", "", serving("v1"))
			w.WaitMark("v1 start")
			applyWorkload(n, "DaemonSet", "shipper", "", serving("v2"))
			w.WantOrder("v1 exit", "v2 start")
			wantMatch(n, n.Kubectl("rollout", "status", "ds/shipper"), "successfully rolled out")
			wantMatch(n, n.Kubectl("get", "ds"), `^shipper +1 +1 +1 +1 +1 `)
			wantMatch(n, n.Kubectl("describe", "ds/shipper"), `^Pods Status: +1 Running`)
			applyWorkload(n, "DaemonSet", "shipper", "", serving("v2"), specFields("nodeSelector: {disk: ssd}"))
			n.Wait("the pod to go", func() bool { return len(w.pods()) == 0 })
			wantMatch(n, n.CLI("get", "ds"), `^shipper +0 +0 +0 +0 +0 +disk=ssd`)
		})
		n.Case("a DaemonSet that cannot surge says so", func(n *node.Node) {
			const surges = "updateStrategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}"
			withHostPort := containerFields("ports: [{containerPort: 80, hostPort: 18080}]")
			w := applyWorkload(n, "DaemonSet", "exposed", "", app("v1", exitsOnTerm, withHostPort))
			w.WaitMark("v1 start")
			wantEqual(n, "a warning with no surge", strings.Contains(n.CLI("validate", w.File()), "surge"), false)
			applyWorkload(n, "DaemonSet", "exposed", surges, app("v2", exitsOnTerm, withHostPort))
			wantMatch(n, n.CLI("validate", w.File()), "maxSurge.*cannot surge.*hostPort 18080")
			n.Wait("the event", func() bool { return strings.Contains(n.CLI("describe", w.ref()), "RolloutCannotSurge") })
			applyWorkload(n, "DaemonSet", "exposed", "", app("v2", exitsOnTerm, withHostPort))
			w.WantOrder("v1 exit", "v2 start")
		})
		n.Case("an Indexed Job", func(n *node.Node) {
			w := applyWorkload(n, "Job", "shards", "completionMode: Indexed, completions: 3, parallelism: 2", policy(v1.RestartPolicyNever),
				sidecar("proxy", exitsOnTerm), app("job", "say $JOB_COMPLETION_INDEX $HOSTNAME"))
			wantEqual(n, "indexes", waitJob(n, "shards", batchv1.JobComplete).Status.CompletedIndexes, "0-2")
			for i := range 3 {
				w.WantCount(fmt.Sprintf("job %d shards-%d", i, i), 1)
			}
			n.Kubectl("wait", "--for=condition=Complete", "job/shards")
			wantMatch(n, n.Kubectl("get", "jobs"), `^shards +Complete +3/3 `)
			wantMatch(n, n.Kubectl("describe", "job/shards"), `^Completed Indexes: +0-2`)
		})
		n.Case("a Job that must fail", func(n *node.Node) {
			applyWorkload(n, "Job", "doomed", "podFailurePolicy: {rules: [{action: FailJob, onExitCodes: {operator: In, values: [42]}}]}",
				policy(v1.RestartPolicyNever), app("job", "exit 42"))
			wantMatch(n, waitJob(n, "doomed", batchv1.JobFailed).Status.Conditions[0].Message, "exit code 42")
		})
		n.Case("a CronJob", func(n *node.Node) {
			w := applyWorkload(n, "CronJob", "often", "schedule: '@every 2s', concurrencyPolicy: Forbid", policy(v1.RestartPolicyNever), app("job", exitsAtOnce))
			w.WaitMarks("job exit", 2)
			w.Remove()
			w = applyWorkload(n, "CronJob", "yearly", "schedule: '@yearly', suspend: true", policy(v1.RestartPolicyNever), app("job", exitsAtOnce))
			n.Wait("the CronJob", func() bool { return strings.Contains(n.CLI("get", "cj"), "yearly") })
			waitJob(n, strings.TrimPrefix(strings.Fields(n.CLI("run", "cronjob/yearly"))[0], "job/"), batchv1.JobComplete)
			w.WantCount("job exit", 1)
			wantMatch(n, n.Kubectl("get", "cronjobs"), `^yearly +@yearly .*True `)
			wantMatch(n, n.Kubectl("describe", "cronjob/yearly"), `^Schedule: +@yearly`)
		})
	})
}

func TestFinishedJobAndStopsOutlastTheMachine(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		migrate := func() workload {
			return applyWorkload(n, "Job", "migrate", "ttlSecondsAfterFinished: 0", policy(v1.RestartPolicyNever), app("job", exitsAtOnce))
		}
		job := migrate()
		db := applyWorkload(n, "StatefulSet", "db", "", sidecar("proxy", exitsOnTerm), serving("db"))
		plain := start(n, pod("plain", app("web", exitsOnTerm)))
		waitJob(n, "migrate", batchv1.JobComplete)
		db.WaitMark("db start")

		wantEqual(n, "output", n.CLI("stop", "db"), db.ref()+" stopped\n")
		db.WantCount("proxy exit", 1)
		n.CLI("stop", "pod/plain")
		wantRefusal(n, "statefulset/db that was stopped", "start", "db-0")
		wantRefusal(n, "not found", "stop", "nothing")
		job.Remove()
		n.Wait("the Job to go", func() bool { return n.CLI("get", "jobs", "-o", "name") == "" })
		n.PowerCut()
		n.Start()
		migrate()
		waitJob(n, "migrate", batchv1.JobComplete)
		n.Wait("both to be held", func() bool { return strings.Count(n.CLI("get", "pods"), "Stopped") == 2 })
		job.WantCount("job start", 1)
		db.WantCount("db start", 1)

		n.CLI("start", "sts/db")
		n.CLI("start", "plain")
		n.CLI("run", "job/migrate")
		db.WaitMarks("db start", 2)
		plain.WaitMarks("web start", 2)
		job.WaitMarks("job start", 2)
	})
}
