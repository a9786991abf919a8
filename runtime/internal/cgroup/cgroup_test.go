package cgroup

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/fstest"
	"time"
)

func TestUsageOfEachKindOfContainerUnderSystemd(t *testing.T) {
	for _, name := range []string{"podherd-c.scope", "podherd_privileged-c.scope", "c"} {
		files := fstest.MapFS{"podherd.slice/podherd-poda.slice/" + name + "/cpu.stat": {Data: []byte("usage_usec 7\n")}}
		if got, err := (Driver{V2: true, Systemd: true}).usage(files, "a", "c"); err != nil || got.CPU != 7*time.Microsecond {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestPodsThatStartTogetherSeeOneWholeUnitFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "podherd-.scope.d", "oom.conf")
	var all sync.WaitGroup
	seen := make([]os.FileInfo, 20)
	for i := range seen {
		all.Go(func() {
			err := writeUnit(path, "text")
			if err == nil {
				seen[i], err = os.Stat(path)
			}
			if err != nil || seen[i].Size() != 4 {
				t.Errorf("got %v, %v", seen[i], err)
			}
		})
	}
	all.Wait()
	if slices.ContainsFunc(seen, func(info os.FileInfo) bool { return !os.SameFile(info, seen[0]) }) {
		t.Error("the file was replaced, so systemd would ask for a reload")
	}
	err := writeUnit(path, "changed")
	text, _ := os.ReadFile(path)
	if entries, _ := os.ReadDir(filepath.Dir(path)); err != nil || string(text) != "changed" || len(entries) != 1 {
		t.Errorf("got %q, %v in %v", text, err, entries)
	}
}

func TestEachNewUnitFileChangesTheTimeOfItsFolder(t *testing.T) {
	dir := t.TempDir()
	seen := map[int64]bool{}
	for i := range 100 {
		err := writeUnit(filepath.Join(dir, podSlice(strconv.Itoa(i))), "text")
		info, statErr := os.Stat(dir)
		if err != nil || statErr != nil {
			t.Fatal(err, statErr)
		}
		stamp := info.ModTime().UnixMicro()
		if seen[stamp] {
			t.Fatalf("file %d left the time as it was, so systemd would not look for it", i)
		}
		seen[stamp] = true
	}
}
