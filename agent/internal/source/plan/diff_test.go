package plan_test

import (
	"strings"
	"testing"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/source/manifest"
	"podherd/agent/internal/source/plan"
)

func TestDiffShowsThatASecretChangesButNotHow(t *testing.T) {
	const old = `{apiVersion: v1, kind: Secret, data: {same: c2FtZQ==, encoded: aHVudGVyMg==}, stringData: {plain: hunter2},
  metadata: {name: login, annotations: {kubectl.kubernetes.io/last-applied-configuration: '{"stringData": {"plain": "hunter2"}}'}}}`
	objects := func(text string) []catalog.Object {
		return []catalog.Object{manifest.Parse("login.yaml", []byte(text)).Objects[0].Value}
	}
	edited := strings.NewReplacer("hunter2", "hunter3", "Mg==", "Mw==").Replace(old)
	for _, test := range []struct {
		before, after []catalog.Object
		want          string
		count         int
	}{
		{nil, objects(old), "'***'", 4},
		{objects(old), nil, "'***'", 4},
		{objects(old), objects(edited), "*** (after)", 3},
	} {
		diff, err := plan.Differences(test.before, test.after)[0].Unified("login.yaml")
		if err != nil || strings.Count(diff, test.want) != test.count || strings.Contains(diff, "hunter") || strings.Contains(diff, "aHVudGVy") || strings.Contains(diff, "c2FtZQ") {
			t.Errorf("want %d of %s and no value, got %v:\n%s", test.count, test.want, err, diff)
		}
	}
}
