package doctor

import (
	"strings"
	"testing"
)

func TestCrunIsSuggestedOnlyWhereItWouldWork(t *testing.T) {
	works, refuses := crun{runs: true}, crun{runs: true, hybrid: []string{"hugetlb"}}
	for name, tt := range map[string]struct {
		inUse         string
		crun          crun
		want, mention string // of every finding that is not ok
	}{
		"not in use":             {"", works, "note runtime", "--oci-runtime crun"},
		"runc by name":           {"/usr/sbin/runc", works, "note runtime", "--oci-runtime crun"},
		"absent or broken":       {"", crun{}, "", ""},
		"in use":                 {"/usr/bin/crun", works, "", ""},
		"another was chosen":     {"/usr/bin/youki", works, "", ""},
		"hybrid cgroups":         {"", refuses, "", ""},
		"in use, hybrid cgroups": {"/usr/bin/crun", refuses, "warn runtime", "hugetlb"},
	} {
		cfg, m := healthy()
		cfg.OCIRuntime, m.crun = tt.inUse, tt.crun
		var got, details []string
		for _, f := range runChecks(cfg, m) {
			if f.Level != OK {
				got, details = append(got, string(f.Level)+" "+f.Check), append(details, f.Detail)
			}
		}
		if list(got) != tt.want || !strings.Contains(list(details), tt.mention) {
			t.Errorf("%s: got %q %q, want %q with a mention of %q", name, got, details, tt.want, tt.mention)
		}
	}
}
