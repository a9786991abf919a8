package task

import (
	"regexp"
	"testing"
)

func TestIDsOfBothFormsNameTheirPod(t *testing.T) {
	starts := map[string]bool{}
	for _, uid := range []string{"u1", "5f0c2b1e-8a57-4c1d-9f6e-0d2a7b3c4e51"} {
		for _, name := range []string{"web", "a--b"} {
			for run := range 2 {
				id, old := ID(uid, name, run), OldID(uid, name, run)
				if !regexp.MustCompile(`^[0-9a-f]{64}$`).MatchString(id) || starts[id[:12]] {
					t.Errorf("%s is not 64 hex digits, or begins like another", id)
				}
				starts[id[:12]] = true
				if podKeyOf(id) != podKey(uid) || podKeyOf(old) != podKey(uid) || IsOldID(id) || !IsOldID(old) {
					t.Errorf("%s or %s is misread", id, old)
				}
			}
		}
	}
}
