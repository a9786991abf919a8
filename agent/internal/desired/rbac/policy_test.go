package rbac_test

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/desired/rbac"
	"podherd/agent/internal/source/manifest"
)

// load takes objects without their apiVersion and outer braces.
func load(t *testing.T, objects ...string) catalog.Catalog {
	t.Helper()
	var entries []catalog.Entry[catalog.Object]
	for _, text := range objects {
		version := "rbac.authorization.k8s.io/v1"
		if strings.HasPrefix(text, "kind: ServiceAccount") {
			version = "v1"
		}
		result := manifest.Parse("a.yaml", []byte("{apiVersion: "+version+", "+text+"}"))
		if len(result.Errors) > 0 {
			t.Fatal(result.Errors)
		}
		entries = append(entries, catalog.Entry[catalog.Object]{Object: result.Objects[0].Value})
	}
	return catalog.New(entries)
}

func TestDecide(t *testing.T) {
	policy := rbac.New(load(t,
		`kind: Role, metadata: {name: one, namespace: shop}, rules: [{apiGroups: [""], resources: [secrets], resourceNames: [tls], verbs: [get, list]}]`,
		`kind: RoleBinding, metadata: {name: one, namespace: shop}, roleRef: {kind: Role, name: one}, subjects: [{kind: ServiceAccount, name: named}]`,
		`kind: RoleBinding, metadata: {name: view, namespace: shop}, roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: Group, name: "system:serviceaccounts:shop"}]`,
		`kind: RoleBinding, metadata: {name: all, namespace: shop}, roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: ServiceAccount, name: local}]`,
		`kind: ClusterRole, metadata: {name: "x:all"}, rules: [{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}, {nonResourceURLs: ["*"], verbs: ["*"]}]`,
		`kind: ClusterRoleBinding, metadata: {name: all}, roleRef: {kind: ClusterRole, name: "x:all"}, subjects: [{kind: User, name: "system:serviceaccount:shop:root"}]`,
		`kind: ClusterRole, metadata: {name: more, labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}}, rules: [{apiGroups: [x], resources: ["*/status"], verbs: [get]}]`,
		`kind: ClusterRole, metadata: {name: loop, labels: {a: b}}, aggregationRule: {clusterRoleSelectors: [{matchLabels: {a: b}}]}`,
		`kind: ClusterRoleBinding, metadata: {name: edit}, roleRef: {kind: ClusterRole, name: edit}, subjects: [{kind: ServiceAccount, name: editor, namespace: shop}]`,
	))
	type request = rbac.Request
	for _, c := range []struct {
		account string
		asked   request
		want    bool
	}{
		{"named", request{Verb: "get", Resource: "secrets", Namespace: "shop", Name: "tls"}, true},
		{"named", request{Verb: "list", Resource: "secrets", Namespace: "shop", Name: "tls"}, true},
		{"named", request{Verb: "list", Resource: "secrets", Namespace: "shop"}, false},
		{"named", request{Verb: "watch", Resource: "secrets", Namespace: "shop", Name: "tls"}, false},
		{"named", request{Verb: "get", Resource: "secrets", Namespace: "other", Name: "tls"}, false},
		{"any", request{Verb: "list", Resource: "pods", Namespace: "shop"}, true},
		{"any", request{Verb: "list", Resource: "pods"}, false},
		{"any", request{Verb: "get", Group: "x", Resource: "y", Subresource: "status", Namespace: "shop"}, true},
		{"any", request{Verb: "get", Group: "x", Resource: "y", Namespace: "shop"}, false},
		{"any", request{Verb: "get", Path: "/apis/apps/v1"}, true},
		{"any", request{Verb: "create", Group: "authorization.k8s.io", Resource: "selfsubjectaccessreviews"}, true},
		{"local", request{Verb: "get", Path: "/metrics"}, false},
		{"local", request{Verb: "list", Resource: "nodes"}, false},
		{"editor", request{Verb: "list", Resource: "secrets"}, true},
		{"editor", request{Verb: "get", Group: "x", Resource: "y", Subresource: "status"}, true},
		{"root", request{Verb: "get", Path: "/metrics"}, true},
		{"root", request{Verb: "get", Resource: "nodes", Subresource: "proxy", Below: "metrics/cadvisor"}, true},
		{"root", request{Verb: "get", Resource: "nodes", Subresource: "proxy", Below: "logs"}, false},
		{"root", request{Verb: "get", Resource: "pods", Subresource: "exec"}, false},
		{"root", request{Verb: "get", Resource: "pods", Subresource: "proxy"}, false},
		{"root", request{Verb: "delete", Resource: "pods"}, false},
		{"root", request{Verb: "list", Group: "podherd", Resource: "manifests"}, false},
		{"root", request{Verb: "get", Path: "/apis/podherd/v1"}, false},
		{"root", request{Verb: "get", Path: "/debug/pprof"}, false},
	} {
		if got, why := policy.Decide(rbac.AccountUser("shop", c.account), c.asked); got != c.want {
			t.Errorf("%s, %+v: got %v: %s", c.account, c.asked, got, why)
		}
	}
	if allowed, _ := policy.Decide(rbac.AccountUser("other", "named"), request{Verb: "get", Resource: "secrets", Namespace: "shop", Name: "tls"}); allowed {
		t.Error("an account of another namespace passes for the subject")
	}
}

func TestWhoGetsAToken(t *testing.T) {
	objects := load(t,
		`kind: ServiceAccount, metadata: {name: quiet}, automountServiceAccountToken: false`,
		`kind: ServiceAccount, metadata: {name: default, namespace: asks}, automountServiceAccountToken: true`,
		`kind: RoleBinding, metadata: {name: a}, roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: Group, name: "system:serviceaccounts:bound"}]`,
	)
	for _, c := range []struct {
		namespace, account string
		automount          *bool
		want               bool
	}{
		{"default", "", nil, false}, {"default", "", new(true), true}, {"default", "no-file", nil, true}, {"default", "no-file", new(false), false},
		{"default", "quiet", nil, false}, {"default", "quiet", new(true), true}, {"asks", "", nil, true}, {"bound", "", nil, true}, {"bound", "", new(false), false},
	} {
		pod := &v1.Pod{Spec: v1.PodSpec{ServiceAccountName: c.account, AutomountServiceAccountToken: c.automount}}
		if pod.Namespace = c.namespace; rbac.New(objects).AccountOf(pod, objects).Token != c.want {
			t.Errorf("wrong for %+v", c)
		}
	}
}
