package files

import (
	"fmt"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"podherd/agent/internal/desired/catalog"
)

func TestTwoFilesWithOneRole(t *testing.T) {
	role := func(version string) string {
		return "\n---\n{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: r, labels: {v: v" + version + "}}}"
	}
	a, b := pods("db:1")+role("1"), pods("web:1")+role("2")
	f := newFolderState()
	for _, step := range []struct {
		ms    int
		files folder
		want  string
	}{
		{0, folder{"b": b}, "v2@b b=Accepted"},
		{1000, folder{"a": a, "b": b}, "v2@b a=Accepted warned b=Accepted"},
		{2000, folder{"a": a}, "v2@b a=Accepted"}, // an editor saves b
		{2100, folder{"a": a, "b": b}, "v2@b a=Accepted warned b=Accepted"},
		{3000, folder{"a": a, "b": pods("web:1") + role("1")}, "v1@b a=Accepted noted b=Accepted"},
		{4000, folder{"a": broken, "b": b}, "v2@b a=Stale warned b=Accepted"},
		{5000, folder{"a": broken}, "v2@b a=Stale"},
		{5250, folder{"a": broken}, "v1@a a=Stale"},
		{6000, folder{"c": a}, "v1@a c=Accepted"},
		{6250, folder{"c": a}, "v1@c c=Accepted"},
	} {
		now := time.Unix(1e9, 0).Add(time.Duration(step.ms) * time.Millisecond)
		f.update(step.files.scan(), now, now)
		var words []string
		s := f.snapshot(now)
		for _, r := range catalog.List[*rbacv1.ClusterRole](s.Objects) {
			words = append(words, r.Object.Labels["v"]+"@"+r.File)
		}
		for _, file := range s.Files {
			words = append(words, fmt.Sprint(file.Path, "=", file.State, strings.Repeat(" warned", len(file.Warnings)), strings.Repeat(" noted", len(file.Notes))))
		}
		if got := strings.Join(words, " "); got != step.want {
			t.Fatalf("at %d ms: got %q, want %q", step.ms, got, step.want)
		}
	}
}
