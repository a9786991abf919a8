package runtime

import (
	"path/filepath"
	"regexp"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOnlyRunsOfTheFirstReleaseKeepItsIDs(t *testing.T) {
	r := &Runtime{cfg: Config{RunDir: t.TempDir(), StateDir: t.TempDir()}}
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "upgraded"}}
	const old = "upgraded-4b5e57f6eb2f42b9-"
	for _, path := range []string{filepath.Join(r.cfg.RunDir, "tasks", old+"0", "launched"), r.dataPath(pod.UID, "messages", old+"1")} {
		if err := writeFile(path, "", 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := r.keepOldIDs(); err != nil {
		t.Fatal(err)
	}
	for number, want := range []string{old + "0", old + "1", "[0-9a-f]{64}"} {
		if got := (Run{Pod: pod, Container: "web", Number: number}).ContainerID(); !regexp.MustCompile("^containerd://" + want + "$").MatchString(got) {
			t.Errorf("run %d is %s, want %s", number, got, want)
		}
	}
}
