package rules_test

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/source/workloads/rules"
)

func running(t *testing.T, kind, spec string) *node {
	n := newNode(t)
	n.apply(kind, "a", spec)
	n.settle()
	return n
}

func TestGroupPolicyRollsOutAtAnEditAndNotAtAnUpgrade(t *testing.T) {
	always := &v1.PodSecurityContext{FSGroupChangePolicy: new(v1.FSGroupChangeAlways)}
	for _, kind := range []string{"Deployment", "StatefulSet", "DaemonSet"} {
		n := running(t, kind, "minReadySeconds: 0")
		first := n.live()[0].UID
		// As the first release left it, after an edit that removed the policy.
		n.updateRecord(func(r *rules.Record) { r.Revisions[0].Template.Spec.SecurityContext = always })
		n.settle()
		wantSame(n, kind+"'s pod after an upgrade", n.live()[0].UID, first)

		n.object, _ = n.object.DeepCopyObject().(catalog.Object)
		desired.Template(n.object).Spec.SecurityContext = always
		n.settle()
		wantSame(n, kind+"'s pod is replaced after an edit", n.live()[0].UID != first, true)
	}
}

func TestGivingUpATokenRollsOutAtAnEditAndNotAtAnUpgrade(t *testing.T) {
	n := running(t, "Deployment", "minReadySeconds: 0")
	edit := func(automount *bool) {
		n.object, _ = n.object.DeepCopyObject().(catalog.Object)
		spec := &desired.Template(n.object).Spec
		spec.ServiceAccountName, spec.AutomountServiceAccountToken = "robot", automount
		n.settle()
	}
	var count int
	revisions := func(change func(latest *rules.Revision)) int {
		n.updateRecord(func(r *rules.Record) {
			count = len(r.Revisions)
			change(r.Revisions[count-1])
		})
		return count
	}
	edit(nil)
	// As an earlier release left it, after an edit that removed the field.
	before := revisions(func(r *rules.Revision) { r.Template.Spec.AutomountServiceAccountToken = new(false) })
	n.settle()
	wantSame(n, "revisions after an upgrade", revisions(func(*rules.Revision) {}), before)
	edit(new(false))
	wantSame(n, "revisions after an edit", revisions(func(*rules.Revision) {}), before+1)
}

func TestLaterPodsOfTheDefaultAccountFollowAnEditOfAutomount(t *testing.T) {
	n := running(t, "Deployment", "minReadySeconds: 0")
	for _, automount := range []*bool{new(false), nil} {
		n.object, _ = n.object.DeepCopyObject().(catalog.Object)
		desired.Template(n.object).Spec.AutomountServiceAccountToken = automount
		n.settle()
		n.updateRecord(func(r *rules.Record) {
			wantSame(n, "revisions", len(r.Revisions), 1)
			wantSame(n, "the field is unset", r.Revisions[0].Template.Spec.AutomountServiceAccountToken == nil, automount == nil)
		})
	}
}

func TestOrdinalsComeAndGoInOrder(t *testing.T) {
	n := newNode(t)
	n.apply("StatefulSet", "a", "replicas: 3")
	n.wantPods("x-0:a")
	n.ready(n.live()...)
	n.wantPods("x-0:a+ x-1:a")
	n.settle()
	n.apply("StatefulSet", "a", "replicas: 1")
	n.wantPods("x-0:a+ x-1:a+")
	n.finishStops()
	n.wantPods("x-0:a+")

	n = newNode(t)
	n.apply("StatefulSet", "a", "replicas: 2, podManagementPolicy: Parallel, ordinals: {start: 5}")
	n.wantPods("x-5:a x-6:a")
}

func TestStatefulSetRollsFromTheTopToItsPartition(t *testing.T) {
	const spec = "replicas: 3, updateStrategy: {rollingUpdate: {partition: 1}}"
	n := running(t, "StatefulSet", spec)
	n.apply("StatefulSet", "b", spec)
	n.wantPods("x-0:a+ x-1:a+")
	n.finishStops()
	n.wantPods("x-0:a+ x-1:a+ x-2:b")
	n.settle()
	n.live()[0].DeletionTimestamp = &metav1.Time{}
	n.decide()
	n.settle()
	n.wantPods("x-2:b+ x-1:b+ x-0:a+")
	status := served[*appsv1.StatefulSet](n).Status
	wantSame(n, "current and updated", [2]int32{status.CurrentReplicas, status.UpdatedReplicas}, [2]int32{1, 2})
}

func TestFixedTemplateUnsticksAStatefulSet(t *testing.T) {
	n := running(t, "StatefulSet", "replicas: 2")
	n.apply("StatefulSet", "broken", "replicas: 2")
	n.finishStops()
	n.reboot(0)
	n.wantPods("x-0:a x-1:broken") // the broken version does not spread to a pod that is only starting
	n.ready(n.live()[0])
	n.apply("StatefulSet", "b", "replicas: 2")
	n.finishStops()
	n.wantPods("x-0:a+ x-1:b")
}

func TestFixedTemplateReachesPodsThatNeedEachOther(t *testing.T) {
	const spec = "replicas: 3, podManagementPolicy: Parallel"
	n := newNode(t)
	n.apply("StatefulSet", "broken", spec)
	n.apply("StatefulSet", "b", spec)
	n.finishStops()
	n.wantPods("x-2:b x-1:b x-0:b")
}

func TestOnDeleteWaitsForTheUser(t *testing.T) {
	const spec = "updateStrategy: {type: OnDelete}"
	for kind, name := range map[string]string{"StatefulSet": "x-0:", "DaemonSet": ""} {
		n := running(t, kind, spec)
		n.apply(kind, "b", spec)
		n.wantPods(name + "a+")
		n.live()[0].DeletionTimestamp = &metav1.Time{}
		n.decide()
		n.finishStops()
		n.wantPods(name + "b")
	}
}

func TestEachOrdinalHasItsClaims(t *testing.T) {
	n := running(t, "StatefulSet", "replicas: 2, volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]")
	wantSame(n, "claim", n.out.Claims[1].Name, "data-x-1")
	wantSame(n, "volume", n.live()[1].Spec.Volumes[0].PersistentVolumeClaim.ClaimName, "data-x-1")
}

func TestDaemonSetSurges(t *testing.T) {
	const spec = "updateStrategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}"
	n := running(t, "DaemonSet", spec)
	n.apply("DaemonSet", "b", spec)
	n.wantPods("a+ b")
	n.reboot(0)
	n.wantPods("a b")
	n.ready(n.live()[0])
	n.apply("DaemonSet", "c", spec)
	n.wantPods("a+ c")
	n.ready(n.live()...)
	n.wantPods("c+")
}
