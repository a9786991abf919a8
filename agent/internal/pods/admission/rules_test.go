package admission

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"podherd/agent/internal/desired/catalog"
)

func testClasses(t *testing.T) Classes {
	objects := catalog.New([]catalog.Entry[catalog.Object]{
		{Object: decode[schedulingv1.PriorityClass](t, "{metadata: {name: urgent}, value: 100}")},
		{Object: decode[schedulingv1.PriorityClass](t, "{metadata: {name: usual}, value: 7, globalDefault: true}")},
		{Object: decode[schedulingv1.PriorityClass](t, "{metadata: {name: least}, value: 3, globalDefault: true}")},
		{Object: decode[nodev1.RuntimeClass](t, "{metadata: {name: edge}, overhead: {podFixed: {cpu: 1}}, scheduling: {nodeSelector: {disk: ssd}, tolerations: [{key: edge, operator: Exists}]}}")},
	})
	return func(*v1.Pod) catalog.Catalog { return objects }
}

func TestRules(t *testing.T) {
	node, classes := testNode(t), testClasses(t)
	tainted := node.DeepCopy()
	tainted.Spec.Taints = []v1.Taint{{Key: "edge", Effect: v1.TaintEffectNoSchedule}, {Key: "slow", Effect: v1.TaintEffectPreferNoSchedule}}
	onNode, onTainted, sysctls := NodeRule(node, classes), NodeRule(tainted, classes), SysctlRule([]string{"net.core.*"})
	nodeAffinity := func(operator string) string {
		return "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: disk, operator: " + operator + "}]}]}}}"
	}
	sysctl := func(name string) string { return "securityContext: {sysctls: [{name: " + name + ", value: '1'}]}" }
	for _, test := range []struct {
		rule       Rule
		spec, want string
	}{
		{onNode, "nodeName: box, nodeSelector: {disk: ssd}, " + nodeAffinity("Exists"), ""},
		{onNode, "nodeName: other", `Unschedulable: its nodeName is "other"`},
		{onNode, "nodeSelector: {disk: hdd}", "Unschedulable: its nodeSelector needs the label disk=hdd"},
		{onNode, "nodeSelector: {gpu: ''}", "Unschedulable: its nodeSelector needs the label gpu="},
		{onNode, nodeAffinity("DoesNotExist"), "Unschedulable: this node's labels do not match"},
		{onTainted, "", "Unschedulable: it does not tolerate this node's taint edge:NoSchedule"},
		{onTainted, "tolerations: [{key: edge, operator: Exists}]", ""},
		{onTainted, "runtimeClassName: edge", ""},
		{SchedulingGatesRule, "", ""},
		{SchedulingGatesRule, "schedulingGates: [{name: later}]", "SchedulingGated: it has the scheduling gate later"},
		{sysctls, sysctl("net.ipv4.tcp_syncookies"), ""},
		{sysctls, sysctl("net/core/somaxconn"), ""},
		{sysctls, sysctl("kernel.msgmax"), "SysctlForbidden: sysctl kernel.msgmax"},
		{classes.Rule, "priorityClassName: urgent, runtimeClassName: edge", ""},
		{classes.Rule, "priorityClassName: none", "MissingPriorityClass: "},
		{classes.Rule, "runtimeClassName: none", "MissingRuntimeClass: "},
		{classes.Rule, "runtimeClassName: edge, overhead: {cpu: 2}", "RuntimeClassConflict: its overhead"},
		{classes.Rule, "runtimeClassName: edge, nodeSelector: {disk: hdd}", "RuntimeClassConflict: its nodeSelector"},
	} {
		held := test.rule(newPod(t, "web", test.spec, ""))
		if got := held.Reason + ": " + held.Message; (held == admit) != (test.want == "") || !strings.HasPrefix(got, test.want) {
			t.Errorf("{%s}: got %q, want %q", test.spec, got, test.want)
		}
	}
	if why := NodeMismatch(newPod(t, "web", "runtimeClassName: later", ""), tainted); why != "" {
		t.Errorf("a class that is not there yet may tolerate the taint, but: %s", why)
	}
}

func TestPriority(t *testing.T) {
	for spec, want := range map[string]int32{
		"":                          3, // the lowest of the defaults
		"priorityClassName: urgent": 100,
		"priorityClassName: system-node-critical":    2_000_001_000,
		"priorityClassName: exported, priority: -20": -20,
	} {
		pod := newPod(t, "web", spec, "")
		before := pod.DeepCopy()
		if got := *testClasses(t).Apply(pod).Spec.Priority; got != want || !equality.Semantic.DeepEqual(pod, before) {
			t.Errorf("{%s}: got %d, want %d; the pod is now %v", spec, got, want, pod.Spec)
		}
	}
}
