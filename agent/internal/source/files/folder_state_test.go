package files

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"podherd/agent/internal/desired/catalog"
	"podherd/internal/apitypes"
)

// pods writes a file of pods, each given as "name:version".
func pods(list ...string) string {
	var documents []string
	for _, pod := range list {
		name, version, _ := strings.Cut(pod, ":")
		documents = append(documents, fmt.Sprintf("apiVersion: v1\nkind: Pod\nmetadata: {name: %s}\nspec:\n  containers: [{name: app, image: 'app:%s'}]\n", name, version))
	}
	return strings.Join(documents, "---\n")
}

const (
	broken  = "metadata: [\n"
	typo    = "  restartPolcy: Never\n"
	writing = "(open for writing)"
	closed  = "(cannot be read)"
)

// summary gives a snapshot as "web:1@a.yaml | a.yaml=Accepted".
func summary(s Snapshot) string {
	var words []string
	for _, pod := range catalog.List[*v1.Pod](s.Objects) {
		words = append(words, pod.Object.Name+strings.TrimPrefix(pod.Object.Spec.Containers[0].Image, "app")+"@"+pod.File)
	}
	words = append(words, "|")
	for _, f := range s.Files {
		words = append(words, f.Path+"="+string(f.State))
	}
	return strings.Join(words, " ")
}

type folder map[string]string

func (f folder) scan() map[string]scanResult {
	scan := map[string]scanResult{}
	for path, text := range f {
		switch text {
		case writing:
			scan[path] = scanResult{busy: true}
		case closed:
			scan[path] = scanResult{failure: text}
		default:
			scan[path] = parseIfChanged("", path, []byte(text), scanResult{})
		}
	}
	return scan
}

func TestStories(t *testing.T) {
	type step struct {
		ms    int
		files folder
		want  string
	}
	web1, web2, db := pods("web:1"), pods("web:2"), pods("db:1")
	start := step{0, folder{"b": web1}, "web:1@b | b=Accepted"}
	for name, steps := range map[string][]step{
		"an edit counts at once": {start, {1, folder{"b": web2}, "web:2@b | b=Accepted"}},
		"a removal is delayed":   {start, {1000, nil, "web:1@b |"}, {1249, nil, "web:1@b |"}, {1250, nil, "|"}},
		"commented out":          {start, {1000, folder{"b": "# later"}, "web:1@b | b=Accepted"}, {1250, folder{"b": "# later"}, "| b=Accepted"}},
		"broken, then fixed": {start,
			{1000, folder{"b": broken}, "web:1@b | b=Stale"}, {9000, folder{"b": "\n"}, "web:1@b | b=Stale"},
			{9001, folder{"b": web2}, "web:2@b | b=Accepted"}},
		"an editor renames and writes a mistake": {start,
			{1000, nil, "web:1@b |"}, {1050, folder{"b": broken}, "web:1@b | b=Stale"}, {9000, folder{"b": broken}, "web:1@b | b=Stale"}},
		"an editor renames and writes slowly": {start,
			{1000, nil, "web:1@b |"}, {1050, folder{"b": writing}, "web:1@b | b=Stale"},
			{9000, folder{"b": writing}, "web:1@b | b=Stale"}, {9001, folder{"b": web1}, "web:1@b | b=Accepted"}},
		"a new file is listed only if it stays open": {
			{0, folder{"b": writing}, "|"}, {300, folder{"b": writing}, "| b=Ignored"}},
		"renamed": {start, {1000, folder{"c": web1}, "web:1@c | c=Accepted"}},
		"renamed while broken": {start,
			{1000, folder{"b": broken}, "web:1@b | b=Stale"}, {2000, folder{"c": broken}, "web:1@c | c=Stale"}, {9000, folder{"c": broken}, "web:1@c | c=Stale"}},
		"cut, then pasted": {start,
			{1000, folder{"b": db}, "db:1@b web:1@b | b=Accepted"}, {1200, folder{"b": db, "c": web1}, "db:1@b web:1@c | b=Accepted c=Accepted"}},
		"pasted, then cut": {start,
			{1000, folder{"a": web1, "b": web1}, "web:1@b | a=Refused b=Accepted"},
			{5000, folder{"a": web1}, "web:1@b | a=Refused"}, {5250, folder{"a": web1}, "web:1@a | a=Accepted"}},
		"pasted with a mistake": {start,
			{1000, folder{"c": web1 + typo}, "web:1@c | c=Stale"}, {9000, folder{"c": web1 + typo}, "web:1@c | c=Stale"}},
		"an old broken copy does not keep a pod alive": {
			{0, folder{"a": web1 + typo, "b": web1}, "web:1@b | a=Refused b=Accepted"},
			{1000, folder{"a": web1 + typo}, "web:1@b | a=Refused"}, {1250, folder{"a": web1 + typo}, "| a=Refused"}},
		"a conflicting file gets nothing during a save": {start,
			{1000, folder{"a": web2, "b": web1}, "web:1@b | a=Refused b=Accepted"},
			{2000, folder{"a": web2}, "web:1@b | a=Refused"},
			{2050, folder{"a": web2, "b": web1}, "web:1@b | a=Refused b=Accepted"}},
		"nor when git rewrites both, the conflicting one first": {start,
			{1000, folder{"a": web2, "b": web1}, "web:1@b | a=Refused b=Accepted"},
			{2000, nil, "web:1@b |"}, {2010, folder{"a": web2}, "web:1@b | a=Refused"},
			{2020, folder{"a": web2, "b": web1}, "web:1@b | a=Refused b=Accepted"}},
		"of two new files the first by name wins": {{0, folder{"a": web2, "b": web1}, "web:2@a | a=Accepted b=Refused"}},
		"a conflict holds back its whole file": {
			{0, folder{"a": db, "b": web1}, "db:1@a web:1@b | a=Accepted b=Accepted"},
			{1000, folder{"a": pods("db:2", "web:2"), "b": web1}, "db:1@a web:1@b | a=Stale b=Accepted"}},
		"two files swap their pods": {
			{0, folder{"a": db, "b": web1}, "db:1@a web:1@b | a=Accepted b=Accepted"},
			{1000, folder{"a": web1, "b": db}, "db:1@b web:1@a | a=Accepted b=Accepted"}},
		"the folder is removed, files first": {start,
			{1000, nil, "web:1@b |"}, {1010, folder{".": closed}, "web:1@b | .=Refused b=Stale"},
			{9000, folder{".": closed}, "web:1@b | .=Refused b=Stale"}, {9001, folder{"b": web1}, "web:1@b | b=Accepted"}},
		"a subfolder cannot be read": {
			{0, folder{"s/a": db, "sb": web1}, "db:1@s/a web:1@sb | s/a=Accepted sb=Accepted"},
			{1000, folder{"s": closed}, "db:1@s/a web:1@sb | s=Refused s/a=Stale"}, {2000, folder{"s": closed}, "db:1@s/a | s=Refused s/a=Stale"}},
	} {
		t.Run(name, func(t *testing.T) {
			tracked := newFolderState()
			for _, s := range steps {
				now := time.Unix(1e9, 0).Add(time.Duration(s.ms) * time.Millisecond)
				tracked.update(s.files.scan(), now, now)
				if got := summary(tracked.snapshot(now)); got != s.want {
					t.Fatalf("at %d ms: got %q, want %q", s.ms, got, s.want)
				}
			}
		})
	}
}

func TestAnyEditsKeepOneOwnerAndConverge(t *testing.T) {
	texts := []string{"", "", broken, writing, "# nothing", pods("x:1"), pods("x:2"), pods("z:1"), pods("x:3", "z:3"), pods("z:2") + typo}
	rapid.Check(t, func(t *rapid.T) {
		tracked, files, now := newFolderState(), folder{}, time.Unix(1e9, 0)
		scanAfter := func(after time.Duration) Snapshot {
			now = now.Add(after)
			tracked.update(files.scan(), now, now)
			return tracked.snapshot(now)
		}
		names := func(s Snapshot) (list []string) {
			for _, pod := range catalog.List[*v1.Pod](s.Objects) {
				list = append(list, pod.Object.Name)
			}
			return list
		}
		var before []string
		for range 12 {
			maps.Copy(files, rapid.MapOf(rapid.SampledFrom([]string{"a", "b", "c"}), rapid.SampledFrom(texts)).Draw(t, "edits"))
			maps.DeleteFunc(files, func(_, text string) bool { return text == "" })
			_, removalPending := tracked.deadline()
			after := names(scanAfter(rapid.SampledFrom([]time.Duration{time.Millisecond, time.Second}).Draw(t, "pause")))
			if len(slices.Compact(slices.Clone(after))) != len(after) {
				t.Fatalf("a pod is current twice: %v", after)
			}
			for _, name := range before {
				if !removalPending && !slices.Contains(after, name) {
					t.Fatalf("%s was removed without the delay", name)
				}
			}
			before = after
		}
		scanAfter(time.Second)
		settled := scanAfter(time.Second)
		if again := scanAfter(time.Second); summary(again) != summary(settled) {
			t.Fatalf("%s became %s with no edit", summary(settled), summary(again))
		}
		for _, f := range settled.Files {
			if want := files.scan()[f.Path].content.Keys; f.State == apitypes.Accepted && files[f.Path] != writing && !slices.Equal(f.Objects, want) {
				t.Fatalf("%s is accepted with %v, but holds %v", f.Path, f.Objects, want)
			}
		}
	})
}
