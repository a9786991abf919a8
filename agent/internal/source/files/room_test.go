package files

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"podherd/internal/apitypes"
)

func replicated(name string, replicas int, value string) string {
	return fmt.Sprintf("---\n{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {replicas: %d, selector: {matchLabels: {a: b}},\n"+
		"  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: a, args: [%q]}]}}}}\n", name, replicas, value)
}

func TestFolderLimitRefusesTheNewcomerUntilThereIsRoom(t *testing.T) {
	dir := t.TempDir()
	s, state := &scanner{root: dir}, newFolderState()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	write := func(name, text string) { must(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)) }
	want := func(states string) []apitypes.ManifestFile {
		t.Helper()
		now := time.Now()
		state.update(s.scan(hints{}), now, now)
		files, got := state.snapshot(now).Files, ""
		for _, file := range files {
			got += fmt.Sprintf("%s %s; ", file.Path, file.State)
		}
		if got != states {
			t.Fatalf("got %s, want %s", got, states)
		}
		return files
	}
	for _, name := range []string{"x", "y"} {
		write(name+".yaml", replicated(name+"1", 5000, "")+replicated(name+"2", 5000, ""))
	}
	want("x.yaml Accepted; y.yaml Accepted; ")
	write("a.yaml", replicated("a", 1, ""))
	if said := want("a.yaml Refused; x.yaml Accepted; y.yaml Accepted; ")[0].Errors[0].String(); !strings.Contains(said, "a.yaml: with this file's 1, the folder asks for more than 20000 pods") {
		t.Error(said)
	}
	write("x.yaml", "kind: [") // its pods go on
	want("a.yaml Refused; x.yaml Stale; y.yaml Accepted; ")
	write("y.yaml", replicated("y1", 5000, ""))
	want("a.yaml Accepted; x.yaml Stale; y.yaml Accepted; ")
	write("a.yaml", replicated("a", 5000, "")+replicated("b", 5000, ""))
	want("a.yaml Stale; x.yaml Stale; y.yaml Accepted; ")
	must(os.Remove(filepath.Join(dir, "y.yaml")))
	want("a.yaml Accepted; x.yaml Stale; ")
	must(os.Rename(filepath.Join(dir, "a.yaml"), filepath.Join(dir, "b.yaml")))
	want("b.yaml Accepted; x.yaml Stale; ")
}

func TestCheckCountsItsFilesTogether(t *testing.T) {
	aliased := func(name string) string {
		text := "apiVersion: v1\nkind: List\nitems:\n- {apiVersion: v1, kind: ConfigMap, metadata: {name: " + name + "}, data: {a: &a " + strings.Repeat("x", 4000) + "}}\n"
		for i := range 5 {
			text += fmt.Sprintf("- {apiVersion: v1, kind: ConfigMap, metadata: {name: %s-%d}, data: {", name, i)
			for key := range 200 {
				text += fmt.Sprintf("k%d: *a, ", key)
			}
			text += "}}\n"
		}
		return text
	}
	for _, c := range []struct {
		files int
		text  func(name string) string
		want  string
	}{
		{3, func(name string) string { return replicated(name, 150, strings.Repeat("x", 100<<10)) }, "the folder's pods come to more than 32 MiB"},
		{70, aliased, "the folder's manifests come to more than 256 MiB"},
	} {
		var paths []string
		for dir := t.TempDir(); len(paths) < c.files; {
			name := fmt.Sprintf("f%02d", len(paths))
			paths = append(paths, filepath.Join(dir, name+".yaml"))
			if err := os.WriteFile(paths[len(paths)-1], []byte(c.text(name)), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		files, err := Check(paths, nil, "", nil)
		if err != nil {
			t.Fatal(err)
		}
		if first, last := files[0], files[c.files-1]; first.State != apitypes.Accepted || !strings.Contains(fmt.Sprint(last.Errors), c.want) {
			t.Errorf("got %v and %v, want %q of the last only", first.Errors, last.Errors, c.want)
		}
	}
}
