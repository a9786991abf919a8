package manifest

import (
	"strings"
	"testing"
)

func TestProblemsOfRolesAndBindings(t *testing.T) {
	const role, binding = "kind: Role, metadata: {name: a}, ", "kind: ClusterRoleBinding, metadata: {name: a}, "
	for text, want := range map[string]string{
		role + `rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]`:                           "",
		role + `rules: [{resources: [pods], verbs: [get]}]`:                                            "error rules[0].apiGroups: is required",
		role + `rules: [{nonResourceURLs: [/metrics], verbs: [get]}]`:                                  "error only a ClusterRole",
		role + `rules: [{apiGroups: [""], resources: [pods], verbs: [get, patch]}]`:                    "warning so patch will allow nothing more",
		role + `rules: [{apiGroups: [""], resources: [pods/exec], verbs: [get]}]`:                      "warning pods/exec will never be allowed",
		binding + `roleRef: {kind: Role, name: a}`:                                                     "error roleRef.kind: must be one of ClusterRole",
		binding + `roleRef: {kind: ClusterRole, name: a}, subjects: [{kind: ServiceAccount, name: a}]`: "error subjects[0].namespace: is required",
	} {
		result := Parse("a.yaml", []byte("{apiVersion: "+rbacV1+", "+text+"}"))
		severity, message, _ := strings.Cut(want, " ")
		got := map[string]string{"error": joined(result.Errors), "warning": joined(result.Warnings)}
		if !strings.Contains(got[severity], message) || severity != "error" && got["error"] != "" || want == "" && got["warning"] != "" {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestGivingUpAnAccountsTokenReplacesThePod(t *testing.T) {
	const named = web + "  serviceAccountName: robot\n"
	if SameSpec(onePod(t, named), onePod(t, named+"  automountServiceAccountToken: false\n")) {
		t.Error("the pod would keep its token")
	}
}
