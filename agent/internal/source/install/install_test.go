package install_test

import (
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/source/install"
	"podherd/internal/apitypes"
)

type folder struct {
	*install.Folder
	*testing.T
}

func open(t *testing.T, root string) folder {
	f := &install.Folder{
		Dir: root + "/manifests", HistoryDir: root + "/history",
		Objects: func() catalog.Catalog { return catalog.Catalog{} }, Logger: slog.New(slog.DiscardHandler),
	}
	f.Resume()
	t.Cleanup(f.Close)
	return folder{f, t}
}

func (f folder) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func commitOf(path, text string) apitypes.Commit {
	return apitypes.Commit{Writes: []apitypes.Write{{File: apitypes.File{Path: path, Data: []byte(text)}, Cause: "apply"}}}
}

// write leaves the turn open.
func (f folder) write(atomic bool, text string) string {
	turn, err := f.Begin(atomic)
	f.must(err)
	f.must(f.Commit(turn.ID, commitOf("web.yaml", text)))
	return turn.ID
}

func (f folder) put(text string) {
	_, err := f.End(f.write(false, text), false)
	f.must(err)
}

// want also wants no other file.
func (f folder) want(text string) {
	f.Helper()
	got, _ := os.ReadFile(f.Dir + "/web.yaml")
	if all, _ := os.ReadDir(f.Dir); string(got) != text || len(all) != 1 {
		f.Errorf("the file has %q, want %q, alone; the folder has %v", got, text, all)
	}
}

func TestATurnThatIsNotRenewedEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, t.TempDir())
		first := f.write(false, "# one")
		time.Sleep(apitypes.TurnLease + time.Second)
		f.want("# one")

		second := f.write(true, "# two")
		if _, err := f.End(first, true); err == nil {
			t.Error("a turn that had run out ended the next")
		}
		for range 3 {
			time.Sleep(apitypes.TurnLease - time.Second)
			f.must(f.Renew(second))
		}
		if _, err := f.Begin(false); err == nil {
			t.Error("two turns are open")
		}
		time.Sleep(apitypes.TurnLease + time.Second)
		f.want("# one")
		if versions, err := f.History("web.yaml"); err != nil || len(versions) != 1 {
			t.Errorf("the history is %v, %v", versions, err)
		}
	})
}

func TestARestartTakesUpATurnUnlessItWasHalfWritten(t *testing.T) {
	root := t.TempDir()
	f := open(t, root)
	f.put("# one")
	turn := f.write(true, "# two")
	f.Close()
	f = open(t, root)
	_, err := f.End(turn, false)
	f.must(err)
	f.want("# two")

	f.write(false, "# three")
	f.Close()
	f.must(os.Rename(f.Dir+"/.apply", f.Dir+"/.apply-committing"))
	open(t, root).want("# two")
}

func TestHistoryIsBoundedAndPrivate(t *testing.T) {
	f := open(t, t.TempDir())
	f.put("# 1")
	f.must(os.Chmod(f.Dir+"/web.yaml", 0o664))
	for i := 2; i <= 12; i++ {
		f.put(fmt.Sprint("# ", i))
	}
	versions, err := f.History("web.yaml")
	if err != nil || len(versions) != 10 || versions[0].Revision != 3 || !versions[9].Current {
		t.Errorf("the history is %v, %v", versions, err)
	}
	f.must(filepath.Walk(f.HistoryDir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		return err
	}))
	if info, err := os.Stat(f.Dir + "/web.yaml"); err != nil || info.Mode() != 0o664 {
		t.Errorf("the file lost its mode: %v, %v", info, err)
	}
}

func TestPathsStayInTheFolder(t *testing.T) {
	f := open(t, t.TempDir())
	turn, err := f.Begin(false)
	f.must(err)
	for _, path := range []string{"", "../web.yaml", "a/../../web.yaml", f.Dir + "/web.yaml", ".git/web.yaml", "web.txt", "a//web.yaml"} {
		if err := f.Commit(turn.ID, commitOf(path, "#")); err == nil || !strings.Contains(err.Error(), "not a path within") {
			t.Errorf("%q gave %v", path, err)
		}
	}
}

func (f folder) review(draft apitypes.Draft, text string) apitypes.Review {
	f.Helper()
	draft.Data = []byte(text)
	reviews, err := f.Review([]apitypes.Draft{draft})
	f.must(err)
	return reviews[0]
}

func TestNamespaceIsFilledIn(t *testing.T) {
	f := open(t, t.TempDir())
	const text = `# why it is here
apiVersion: v1
kind: ConfigMap
metadata: &meta
  name: plain # a remark
  labels: {empty: }
data:
  folded: >
    one
      two

    three
  indented: |2
      four
    five
---
apiVersion: v1
kind: SecretList
items:
  - metadata: &first {name: first}
  - metadata: {<<: *first, name: merged}
  - metadata: {name: own, namespace: default}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 1}
`
	const want = "[configmap/no/plain secret/no/first secret/no/merged secret/default/own priorityclass/high]"
	for _, path := range []string{"web.yaml", "web.json"} {
		stored := f.review(apitypes.Draft{File: apitypes.File{Path: path}, Namespace: "no"}, text).Data
		again := f.review(apitypes.Draft{File: apitypes.File{Path: path}, Namespace: "other"}, string(stored))
		if fmt.Sprint(again.Objects) != want || string(again.Data) != string(stored) {
			t.Errorf("%s has %v:\n%s", path, again.Objects, stored)
		}
		if path == "web.yaml" && (!strings.Contains(string(stored), "# why it is here") || !strings.Contains(string(stored), "# a remark")) {
			t.Errorf("a comment was lost:\n%s", stored)
		}
	}
}
