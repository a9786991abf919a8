package manifest

import (
	"strings"
	"testing"
)

func TestProblemsOfRolesAndBindings(t *testing.T) {
	const role, binding = "kind: Role, metadata: {name: a}, ", "kind: ClusterRoleBinding, metadata: {name: a}, "
	for text, want := range map[string]string{
		role + `rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]`:                                           "",
		role + `rules: [{resources: [pods], verbs: [get]}]`:                                                            "error rules[0].apiGroups: is required",
		role + `rules: [{nonResourceURLs: [/metrics], verbs: [get]}]`:                                                  "error only a ClusterRole",
		role + `rules: [{apiGroups: [""], resources: [pods], verbs: [get, patch]}]`:                                    "warning so patch will allow nothing more",
		role + `rules: [{apiGroups: [""], resources: [pods/exec], verbs: [get]}]`:                                      "warning pods/exec will never be allowed",
		binding + `roleRef: {kind: Role, name: a}`:                                                                     "error roleRef.kind: must be one of ClusterRole",
		binding + `roleRef: {kind: ClusterRole, name: a}, subjects: [{kind: ServiceAccount, name: a}]`:                 "error subjects[0].namespace: is required",
		binding + `roleRef: {kind: ClusterRole, name: a}, subjects: [{kind: ServiceAccount, name: a, namespace: $NS}]`: "warning binds no account",
	} {
		result := Parse("a.yaml", []byte("{apiVersion: "+rbacV1+", "+text+"}"))
		severity, message, _ := strings.Cut(want, " ")
		got := map[string]string{"error": joined(result.Errors), "warning": joined(result.Warnings)}
		if !strings.Contains(got[severity], message) || severity != "error" && got["error"] != "" || want == "" && got["warning"] != "" {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestAnAccountThatIsRepeatedInAFileIsLeftUnused(t *testing.T) {
	const account = "---\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: a}}\n"
	result := Parse("a.yaml", []byte(account+account))
	if len(result.Objects) != 1 || len(result.Keys) != 1 || !strings.Contains(joined(result.Warnings), "on line 2, so this one is not used") {
		t.Errorf("got %+v", result)
	}
	held := strings.Replace(account, "name: a", "name: a, annotations: {podherd/hook: held}", 1)
	if result := Parse("a.yaml", []byte(held+account)); len(result.Objects) != 1 || len(result.Warnings) > 0 {
		t.Errorf("after a hook of that name, got %+v", result)
	}
}

func TestGivingUpAnAccountsTokenReplacesThePod(t *testing.T) {
	const named = web + "  serviceAccountName: robot\n"
	if SameSpec(onePod(t, named), onePod(t, named+"  automountServiceAccountToken: false\n")) {
		t.Error("the pod would keep its token")
	}
}
