package conformance

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestChoose(t *testing.T) {
	const (
		dns      = "[sig-network] DNS should provide DNS for services [Conformance]"
		external = "[sig-network] DNS should provide DNS for ExternalName services [Conformance]"
		nodePort = "[sig-network] Services should be able to create a functioning NodePort service [Conformance]"
		probe    = "[sig-node] Probing container should be restarted startup probe fails"
		other    = "[sig-node] SSH should SSH to all nodes and run commands"
	)
	names := []string{probe, other, nodePort, dns, external, probe}
	for focus, want := range map[string]struct{ run, left []string }{
		"":    {[]string{dns, probe}, []string{external, nodePort}},
		"DNS": {[]string{dns}, []string{external}},
		"SSH": {},
	} {
		if run, left := choose(names, regexp.MustCompile(focus)); !slices.Equal(run, want.run) || !slices.Equal(left, want.left) {
			t.Errorf("focus %q runs %q and leaves out %q, want %q", focus, run, left, want)
		}
	}
}

func TestOnlyAPassCounts(t *testing.T) {
	const privileged = "PrivilegedPod [NodeConformance] should enable privileged commands"
	outcomes, err := parseReport([]byte(`[{"SpecReports": [
		{"LeafNodeType": "It", "ContainerHierarchyTexts": ["a", "good"], "LeafNodeText": "one", "State": "passed"},
		{"LeafNodeType": "It", "LeafNodeText": "twin", "State": "failed", "Failure": {"Message": "two\nlines"}},
		{"LeafNodeType": "It", "LeafNodeText": "twin", "State": "passed"},
		{"LeafNodeType": "It", "LeafNodeText": "shy", "State": "skipped"},
		{"LeafNodeType": "It", "LeafNodeText": "` + privileged + `", "State": "failed"},
		{"LeafNodeType": "ReportAfterSuite", "LeafNodeText": "absent", "State": "passed"}]}]`))
	if err != nil {
		t.Fatal(err)
	}
	text, failed := judge([]string{"a good one", "twin", "shy", privileged, "absent"}, outcomes)
	for _, want := range []string{"failed: two lines", "not in the report", "Of 5 tests, 1 passed, 3 failed, and 1 failed with an excuse."} {
		if failed != 3 || !strings.Contains(text, want) {
			t.Errorf("want 3 failures and %q, got %d and:\n%s", want, failed, text)
		}
	}
}
