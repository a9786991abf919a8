package metrics

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/node"
	"podherd/agent/internal/status/cache"
	"podherd/internal/apitypes"
	"podherd/runtime"
)

func emptyState() State {
	return State{
		Objects: cache.NewObjects(), Node: func(context.Context) *v1.Node { return &v1.Node{} },
		Claims: func() []apitypes.Claim { return nil }, Files: func() []apitypes.ManifestFile { return nil },
		NextRun: func(_ *batchv1.CronJobSpec, after time.Time) time.Time { return after.Add(time.Minute) },
	}
}

// wantLines takes whole lines that the page must have and, after a "-", beginnings that it must not.
func wantLines(t *testing.T, h http.Handler, want string) {
	t.Helper()
	text := get(t, h, "/").Body.String()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	if _, err := parser.TextToMetricFamilies(strings.NewReader(text)); err != nil {
		t.Error(err)
	}
	for line := range strings.Lines(strings.TrimSpace(want)) {
		line = strings.TrimSpace(line)
		if start, unwanted := strings.CutPrefix(line, "-"); unwanted && strings.Contains(text, "\n"+start) || !unwanted && !strings.Contains(text, "\n"+line+"\n") {
			t.Errorf("want %s", line)
		}
	}
	if t.Failed() {
		t.Fatal(text)
	}
}

func named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "shop", Name: name, CreationTimestamp: metav1.Unix(100, 0)}
}

func TestStateOfPods(t *testing.T) {
	s, web := emptyState(), podWith("web", waiting("app", "CrashLoopBackOff"))
	web.Spec.NodeName, web.Status.Phase, web.Status.InitContainerStatuses = "n1", v1.PodRunning, []v1.ContainerStatus{completed("init")}
	web.Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionFalse}}
	app := &web.Status.ContainerStatuses[0]
	app.RestartCount, app.LastTerminationState.Terminated = 4, &v1.ContainerStateTerminated{Reason: "OOMKilled", ExitCode: 137, FinishedAt: metav1.Unix(900, 0)}
	web.Spec.Containers = []v1.Container{{Name: "app", Resources: v1.ResourceRequirements{
		Requests: v1.ResourceList{"cpu": resource.MustParse("300m")},
		Limits:   v1.ResourceList{"ephemeral-storage": resource.MustParse("1Ki"), "example.com/gpu": resource.MustParse("2")},
	}}}
	s.Objects.Pods.Put(web)
	wantLines(t, page(s.sections()...), strings.ReplaceAll(`
		kube_pod_status_phase{WEB,phase="Running"} 1
		kube_pod_status_phase{WEB,phase="Unknown"} 0
		kube_pod_status_ready{WEB,condition="true"} 0
		kube_pod_status_ready{WEB,condition="false"} 1
		kube_pod_owner{WEB,owner_kind="",owner_name="",owner_is_controller=""} 1
		# TYPE kube_pod_container_status_restarts_total counter
		kube_pod_container_status_restarts_total{WEB,container="app"} 4
		kube_pod_container_status_waiting_reason{WEB,container="app",reason="CrashLoopBackOff"} 1
		kube_pod_container_status_last_terminated_reason{WEB,container="app",reason="OOMKilled"} 1
		kube_pod_container_status_last_terminated_exitcode{WEB,container="app"} 137
		kube_pod_container_status_last_terminated_timestamp{WEB,container="app"} 900
		kube_pod_init_container_status_terminated_reason{WEB,container="init",reason="Completed"} 1
		kube_pod_container_resource_requests{WEB,container="app",node="n1",resource="cpu",unit="core"} 0.3
		kube_pod_container_resource_limits{WEB,container="app",node="n1",resource="ephemeral_storage",unit="byte"} 1024
		kube_pod_container_resource_limits{WEB,container="app",node="n1",resource="example_com_gpu",unit="integer"} 2
		-kube_pod_container_status_terminated_reason
		-kube_pod_start_time`, "WEB", `namespace="shop",pod="web",uid="web"`))
}

func TestStateOfWorkloads(t *testing.T) {
	s := emptyState()
	s.Objects.Deployments.Put(&appsv1.Deployment{ObjectMeta: named("web"), Spec: appsv1.DeploymentSpec{Replicas: new(int32(3))}, Status: appsv1.DeploymentStatus{
		ReadyReplicas: 2, AvailableReplicas: 1, Conditions: []appsv1.DeploymentCondition{{Type: appsv1.DeploymentProgressing, Status: v1.ConditionFalse, Reason: "ProgressDeadlineExceeded"}},
	}})
	s.Objects.StatefulSets.Put(&appsv1.StatefulSet{ObjectMeta: named("db"), Spec: appsv1.StatefulSetSpec{Replicas: new(int32(5))}, Status: appsv1.StatefulSetStatus{ReadyReplicas: 4}})
	s.Objects.DaemonSets.Put(&appsv1.DaemonSet{ObjectMeta: named("logs"), Status: appsv1.DaemonSetStatus{DesiredNumberScheduled: 1}})
	failed := &batchv1.Job{ObjectMeta: named("backup-1"), Status: batchv1.JobStatus{
		Failed: 7, Conditions: []batchv1.JobCondition{{Type: batchv1.JobFailed, Status: v1.ConditionTrue, Reason: batchv1.JobReasonBackoffLimitExceeded}},
	}}
	failed.OwnerReferences = []metav1.OwnerReference{{Kind: "CronJob", Name: "backup", Controller: new(true)}}
	s.Objects.Jobs.Put(failed)
	s.Objects.Jobs.Put(&batchv1.Job{ObjectMeta: named("retrying"), Status: batchv1.JobStatus{Failed: 2}})
	s.Objects.CronJobs.Put(&batchv1.CronJob{ObjectMeta: named("backup"), Status: batchv1.CronJobStatus{LastScheduleTime: new(metav1.Unix(600, 0)), LastSuccessfulTime: new(metav1.Unix(500, 0))}})
	s.Objects.CronJobs.Put(&batchv1.CronJob{ObjectMeta: named("new")})
	s.Objects.CronJobs.Put(&batchv1.CronJob{ObjectMeta: named("off"), Spec: batchv1.CronJobSpec{Suspend: new(true)}})
	wantLines(t, page(s.sections()...), `
		kube_deployment_spec_replicas{namespace="shop",deployment="web"} 3
		kube_deployment_status_replicas_ready{namespace="shop",deployment="web"} 2
		kube_deployment_status_replicas_available{namespace="shop",deployment="web"} 1
		kube_deployment_status_condition{namespace="shop",deployment="web",reason="ProgressDeadlineExceeded",condition="Progressing",status="false"} 1
		kube_statefulset_replicas{namespace="shop",statefulset="db"} 5
		kube_statefulset_status_replicas_ready{namespace="shop",statefulset="db"} 4
		kube_daemonset_status_desired_number_scheduled{namespace="shop",daemonset="logs"} 1
		kube_daemonset_status_number_ready{namespace="shop",daemonset="logs"} 0
		kube_job_failed{namespace="shop",job_name="backup-1",condition="true"} 1
		kube_job_status_failed{namespace="shop",job_name="backup-1",reason="BackoffLimitExceeded"} 1
		kube_job_owner{namespace="shop",job_name="backup-1",owner_kind="CronJob",owner_name="backup",owner_is_controller="true"} 1
		kube_job_status_failed{namespace="shop",job_name="retrying"} 2
		-kube_job_failed{namespace="shop",job_name="retrying"
		kube_cronjob_status_last_successful_time{namespace="shop",cronjob="backup"} 500
		kube_cronjob_next_schedule_time{namespace="shop",cronjob="backup"} 660
		kube_cronjob_next_schedule_time{namespace="shop",cronjob="new"} 160
		-kube_cronjob_status_last_successful_time{namespace="shop",cronjob="new"
		kube_cronjob_spec_suspend{namespace="shop",cronjob="off"} 1
		-kube_cronjob_next_schedule_time{namespace="shop",cronjob="off"`)
}

func TestStateOfFilesClaimsAndTheNode(t *testing.T) {
	s := emptyState()
	s.Files = func() []apitypes.ManifestFile {
		return []apitypes.ManifestFile{{Path: "a\"\n.yaml", State: apitypes.Stale, Errors: make([]apitypes.ManifestProblem, 2)}, {Path: "README", State: apitypes.Ignored}}
	}
	s.Objects.SetStorage([]*v1.PersistentVolumeClaim{{ObjectMeta: named("gone")}, {ObjectMeta: named("dead")}}, nil)
	s.Claims = func() []apitypes.Claim {
		return []apitypes.Claim{{Namespace: "shop", Name: "gone", Status: "Lost"}, {Namespace: "shop", Name: "dead", Status: "Bound", Message: "no answer"}, {Namespace: "shop", Name: "old", Status: "Released"}}
	}
	s.Node = func(context.Context) *v1.Node {
		return &v1.Node{ObjectMeta: named("n1"), Status: v1.NodeStatus{Conditions: []v1.NodeCondition{{Type: v1.NodeDiskPressure, Status: v1.ConditionTrue}}}}
	}
	wantLines(t, page(s.sections()...), `
		podherd_manifest_file_state{file="a\"\n.yaml",state="Stale"} 1
		podherd_manifest_file_errors{file="a\"\n.yaml"} 2
		-podherd_manifest_file_state{file="README"
		podherd_manifest_files{state="Ignored"} 1
		podherd_manifest_files{state="Refused"} 0
		kube_persistentvolumeclaim_status_phase{namespace="shop",persistentvolumeclaim="gone",phase="Lost"} 1
		podherd_claim_reachable{namespace="shop",persistentvolumeclaim="dead"} 0
		-podherd_claim_reachable{namespace="shop",persistentvolumeclaim="old"
		kube_node_status_condition{node="n1",condition="DiskPressure",status="true"} 1`)
}

func TestALargeClaimIsWalkedSeldomAndHoldsUpNoScrape(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const walkTime, diskTimeout = 10 * time.Second, 2 * time.Second
		r, _ := reporterOf(t) // whose pods have "orders" mounted
		var walks atomic.Int64
		r.Claims = &ClaimFolders{
			List: func() (claims []apitypes.Claim) {
				for _, name := range []string{"orders", "disk", "dead", "dead2"} {
					claims = append(claims, apitypes.Claim{Namespace: "shop", Name: name, Status: "Bound", Location: "/claims/" + name})
				}
				return claims
			},
			Walk: func(context.Context, string) (runtime.DiskUsage, error) {
				time.Sleep(walkTime)
				return runtime.DiskUsage{Bytes: walks.Add(1)}, nil
			},
		}
		r.Disk = func(dir string) (node.Disk, error) {
			if strings.Contains(dir, "dead") {
				time.Sleep(diskTimeout)
				return node.Disk{}, errors.New("it does not answer")
			} else if dir == "/claims/disk" {
				return node.Disk{Device: 2, Bytes: node.Amount{Available: 1, Capacity: 9}}, nil
			}
			return node.Disk{Bytes: node.Amount{Available: 60, Capacity: 100}}, nil
		}
		scrapeAfter := func(wait time.Duration, want string) {
			t.Helper()
			time.Sleep(wait)
			began := time.Now()
			wantLines(t, r.Pages()["/metrics"], want+`
				kubelet_volume_stats_available_bytes{namespace="shop",persistentvolumeclaim="orders"} 60
				kubelet_volume_stats_used_bytes{namespace="shop",persistentvolumeclaim="disk"} 8
				-kubelet_volume_stats_capacity_bytes{namespace="shop",persistentvolumeclaim="dead"`)
			if took := time.Since(began); took > diskTimeout+walkPatience {
				t.Errorf("the scrape took %v", took)
			}
		}
		const used = `kubelet_volume_stats_used_bytes{namespace="shop",persistentvolumeclaim="orders"}`
		scrapeAfter(0, "-"+used)
		scrapeAfter(0, "-"+used)
		scrapeAfter(walkTime, used+" 1")
		scrapeAfter(5*walkPeriod, used+" 1")
		scrapeAfter(walkRest*walkTime, used+" 1")
		scrapeAfter(walkTime, used+" 2")
	})
}
