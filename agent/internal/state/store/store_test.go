package store_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/state/store"
)

const earlierBoot = "an-earlier-boot"

// node is the two folders, which one agent after another opens.
type node struct {
	store.Config
	t    *testing.T
	root string
	log  bytes.Buffer
	last *store.Store
}

func newNode(t *testing.T) *node {
	n := &node{t: t, root: t.TempDir()}
	n.Config = store.Config{
		StateDir: n.path("state"), RunDir: n.path("run"), Containerd: "the first containerd",
		Logger: slog.New(slog.NewTextHandler(&n.log, nil)),
	}
	t.Cleanup(n.close)
	return n
}

func (n *node) path(name string) string { return filepath.Join(n.root, name) }

func (n *node) close() {
	if n.last != nil {
		n.last.Close()
	}
}

func (n *node) open() (*store.Store, []store.Saved) {
	n.t.Helper()
	n.close()
	s, saved, err := store.Open(n.Config)
	must(n.t, err)
	n.last = s
	return s, saved
}

func (n *node) save(uid string, step int, durable bool) {
	n.t.Helper()
	must(n.t, n.last.Save(record(uid, step), durable))
}

// wantPods has the next agent open the state.
func (n *node) wantPods(want ...string) {
	n.t.Helper()
	_, saved := n.open()
	var got []string
	for _, pod := range saved {
		got = append(got, fmt.Sprintf("%s at %s", pod.UID, pod.State)+map[bool]string{true: ", rebooted"}[pod.Rebooted])
	}
	wantLines(n.t, got, want...)
}

func (n *node) wantRefusal(words ...string) {
	n.t.Helper()
	before := n.files()
	s, _, err := store.Open(n.Config)
	if err == nil {
		s.Close()
		n.t.Fatal("the state was opened")
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			n.t.Errorf("%q does not say %q", err, word)
		}
	}
	if after := n.files(); !maps.Equal(before, after) {
		n.t.Errorf("the files changed from\n%v\nto\n%v", before, after)
	}
}

func (n *node) files() map[string]string {
	files := map[string]string{}
	must(n.t, filepath.WalkDir(n.root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		files[strings.TrimPrefix(path, n.root+"/")] = string(data)
		return err
	}))
	return files
}

func (n *node) write(name, content string) {
	must(n.t, os.WriteFile(n.path(name), []byte(content), 0o600))
}

// reboot leaves the run folder in place, as happens if it is not a tmpfs.
func (n *node) reboot() {
	for name := range n.files() {
		replaceIn(n.t, n.path(name), thisBoot(n.t), earlierBoot)
	}
}

func thisBoot(t *testing.T) string {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	must(t, err)
	return strings.TrimSpace(string(id))
}

func replaceIn(t *testing.T, path, from, to string) {
	data, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, bytes.ReplaceAll(data, []byte(from), []byte(to)), 0o600))
}

func pod(name, uid string) *v1.Pod {
	return &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID(uid)}}
}

func record(uid string, step int) store.Pod {
	return store.Pod{UID: types.UID(uid), Written: pod(uid, ""), State: fmt.Append(nil, step)}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantLines(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got\n\t%s\nwant\n\t%s", strings.Join(got, "\n\t"), strings.Join(want, "\n\t"))
	}
}

// twoPods has a at step 2, but only at step 1 on the disk, and b at step 1.
func twoPods(t *testing.T) *node {
	n := newNode(t)
	n.wantPods()
	n.save("a", 1, true)
	n.save("a", 2, false)
	n.save("b", 1, true)
	return n
}

func TestOnlyDurableSavesSurviveAReboot(t *testing.T) {
	n := twoPods(t)
	n.save("c", 1, false)
	n.wantPods("a at 2", "b at 1", "c at 1")
	n.reboot()
	n.wantPods("a at 1, rebooted", "b at 1, rebooted")
	n.save("a", 3, false)
	n.wantPods("a at 3", "b at 1, rebooted")
}

func TestLostRunFolderIsNoReboot(t *testing.T) {
	n := twoPods(t)
	must(t, os.RemoveAll(n.RunDir))
	n.wantPods("a at 1", "b at 1")
}

func TestDeletedPodStaysDeleted(t *testing.T) {
	n := twoPods(t)
	n.last.Delete("a")
	n.last.Delete("a")
	n.wantPods("b at 1")
	if n.log.Len() > 0 {
		t.Errorf("log: %s", &n.log)
	}
}

func TestOneCopyIsSavedIfTheOtherCannotBe(t *testing.T) {
	for _, folder := range []string{"state", "run"} {
		t.Run(folder, func(t *testing.T) {
			n := twoPods(t)
			must(t, os.MkdirAll(n.path(folder+"/pods/a.json.draft/obstacle"), 0o700))
			if n.last.Save(record("a", 3), true) == nil {
				t.Error("the failure was not reported")
			}
			n.wantPods("a at 3", "b at 1")
		})
	}
}

func TestNoAgentResumesFromAProvisionalStepThatIsNotOnDisk(t *testing.T) {
	n := twoPods(t)
	must(t, os.MkdirAll(n.path("state/pods/a.json.draft/obstacle"), 0o700))
	step := record("a", 3)
	if step.Provisional = true; n.last.Save(step, true) == nil {
		t.Error("the failure was not reported")
	}
	n.wantPods("a at 2", "b at 1")
}

func TestUnreadableWorkloadCostsNoOther(t *testing.T) {
	n := twoPods(t)
	must(t, n.last.SaveWorkload("job/default/sound", []byte("1")))
	must(t, os.Mkdir(n.path("state/workloads/a.json"), 0o700))
	var got []string
	must(t, n.last.Workloads(func(record []byte) error {
		got = append(got, string(record))
		return nil
	}))
	wantLines(t, got, "1")
}

func TestDamageCostsAtMostItsOwnPod(t *testing.T) {
	const live, durable = "run/pods/a.json", "state/pods/a.json"
	for name, content := range map[string]string{
		"empty":       "",
		"zeros":       "\x00\x00\x00\x00",
		"cut short":   `{"format":1,"uid":"a","pod":{"meta`,
		"no format":   `{"uid":"a","pod":{}}`,
		"no pod":      `{"format":1,"uid":"a"}`,
		"another pod": `{"format":1,"uid":"b","pod":{}}`,
		"wrong type":  `{"format":1,"uid":"a","pod":7}`,
	} {
		for _, test := range []struct{ damaged, want []string }{
			{[]string{live}, []string{"a at 1", "b at 1"}},
			{[]string{durable}, []string{"a at 2", "b at 1"}},
			{[]string{live, durable}, []string{"b at 1"}},
		} {
			t.Run(fmt.Sprint(name, test.damaged), func(t *testing.T) {
				n := twoPods(t)
				for _, file := range test.damaged {
					n.write(file, content)
				}
				n.wantPods(test.want...)
				for _, file := range test.damaged {
					if kept, ok := n.files()[strings.Replace(file, "pods", "damaged", 1)]; !ok || kept != content {
						t.Errorf("%s was not set aside", file)
					}
					if !strings.Contains(n.log.String(), n.path(file)) {
						t.Errorf("the log does not name %s: %s", file, &n.log)
					}
				}
			})
		}
	}
}

func TestCrashDuringAWriteLeavesNoTrace(t *testing.T) {
	n := twoPods(t)
	before := n.files()
	n.write("state/pods/a.json.draft", "{")
	n.write("run/pods/c.json.draft", "{")
	n.wantPods("a at 2", "b at 1")
	if after := n.files(); !maps.Equal(before, after) || n.log.Len() > 0 {
		t.Errorf("files: %v; log: %s", after, &n.log)
	}
}

func TestDamagedNodeFileCostsNoPod(t *testing.T) {
	n := twoPods(t)
	n.write("state/node.json", "{")
	n.wantPods("a at 2", "b at 1")

	n.write("state/node.json", "{")
	must(t, os.MkdirAll(n.path("state/node.json.draft/obstacle"), 0o700)) // as on a full disk
	n.wantPods("a at 2", "b at 1")
}

func TestQuarantinedPodIsSetAside(t *testing.T) {
	n := twoPods(t)
	n.last.Quarantine("a", errors.New("unknown stage"))
	n.wantPods("b at 1")
	if n.files()["state/damaged/a.json"] == "" || !strings.Contains(n.log.String(), "unknown stage") {
		t.Errorf("files: %v; log: %s", n.files(), &n.log)
	}
}

func TestNewerFormatIsRefusedUntouched(t *testing.T) {
	for _, file := range []string{"state/node.json", "state/pods/b.json", "run/pods/b.json"} {
		t.Run(file, func(t *testing.T) {
			n := twoPods(t)
			n.close()
			n.write(file, `{"format":1000,"containerd":[],"pod":"of another shape"}`)
			n.write("state/pods/a.json", "what looks like damage")
			n.write("state/pods/a.json.draft", "{")
			n.wantRefusal(n.path(file), "newer release")
		})
	}
}

func TestSecondAgentIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := twoPods(t)
		first := n.Config
		n.RunDir = n.path("another run")
		n.wantRefusal("another agent", first.StateDir)
		n.StateDir, n.RunDir = n.path("another state"), first.RunDir
		n.wantRefusal("another agent", first.RunDir)
		n.Config = first
		n.wantPods("a at 2", "b at 1")
	})
}

func TestContainerdChangesOnlyWithoutPods(t *testing.T) {
	const first, second = "the first containerd", "the second containerd"
	n := twoPods(t)
	n.close()
	n.Containerd = second
	n.wantRefusal(first, second)

	n.Containerd = first
	s, _ := n.open()
	s.Delete("a")
	s.Delete("b")
	n.Containerd = second
	n.wantPods()
	n.save("c", 1, true)
	n.close()
	n.Containerd = first
	n.wantRefusal(first, second)
}

func TestDrainLastsUntilUncordonOrReboot(t *testing.T) {
	for name, end := range map[string]func(*node){
		"uncordon": func(n *node) { must(n.t, n.last.SetDrained(false)) },
		"reboot":   (*node).reboot,
	} {
		n := twoPods(t)
		must(t, n.last.SetDrained(true))
		if s, _ := n.open(); !s.Drained() {
			t.Error("a restart ended the drain")
		}
		end(n)
		if s, _ := n.open(); s.Drained() {
			t.Errorf("the drain outlasted the %s", name)
		}
	}
}

func TestRemovedPodsAreBoundedAndOnePerName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := twoPods(t)
		var forgotten []string
		add := func(name, uid string) {
			time.Sleep(time.Second)
			s, _ := n.open()
			s.Removed().Add(pod(name, uid), func(old *v1.Pod) { forgotten = append(forgotten, string(old.UID)) })
		}
		add("web", "web1")
		add("db", "db1")
		add("web", "web2")
		add("web", "web2") // again, as after a crash
		wantLines(t, forgotten, "web1")
		n.write("state/departed/damaged.json", "{")
		for i := range 31 {
			add(fmt.Sprint("job", i), fmt.Sprint("job", i))
		}
		wantLines(t, forgotten, "web1", "db1")
		removed := n.last.Removed()
		if web, db := removed.Get("default", "web"), removed.Get("default", "db"); web == nil || web.UID != "web2" || db != nil {
			t.Errorf("web is %v, and db is %v", web, db)
		}
		if files, _ := os.ReadDir(n.path("state/departed")); len(files) != 32 {
			t.Errorf("%d files are kept", len(files))
		}
	})
}

// makeUnreadable has reads of a file fail, with EISDIR, until the returned function is called.
func (n *node) makeUnreadable(name string) (undo func()) {
	whole := filepath.Join(n.t.TempDir(), "whole")
	must(n.t, errors.Join(os.Rename(n.path(name), whole), os.Mkdir(n.path(name), 0o700)))
	return func() { must(n.t, errors.Join(os.Remove(n.path(name)), os.Rename(whole, n.path(name)))) }
}

func TestReadErrorIsNotDamage(t *testing.T) {
	const live, durable = "run/pods/a.json", "state/pods/a.json"
	for _, test := range []struct {
		files, want []string
		unreadable  bool
	}{
		{[]string{live}, []string{"a at 1", "b at 1"}, false},
		{[]string{durable}, []string{"a at 2", "b at 1"}, false},
		{[]string{live, durable}, []string{"b at 1"}, true},
		{[]string{"state/node.json"}, []string{"a at 2", "b at 1"}, false},
	} {
		t.Run(fmt.Sprint(test.files), func(t *testing.T) {
			n := twoPods(t)
			before := n.files()
			var undos []func()
			for _, file := range test.files {
				undos = append(undos, n.makeUnreadable(file))
			}
			n.wantPods(test.want...)
			if why := n.last.Unreadable()["a"]; (why != nil) != test.unreadable || n.last.StillUnreadable("a") != test.unreadable {
				t.Errorf("unreadable because of: %v", why)
			}
			if !strings.Contains(n.log.String(), n.path(test.files[0])) {
				t.Errorf("the log does not name the file: %s", &n.log)
			}
			for _, undo := range undos {
				undo()
			}
			if after := n.files(); n.last.StillUnreadable("a") || !maps.Equal(before, after) {
				t.Errorf("the files are now %v", after)
			}
			n.wantPods("a at 2", "b at 1")
		})
	}
}

func TestReadErrorStartsNothingThatWasStopped(t *testing.T) {
	n := twoPods(t)
	must(t, n.last.SaveStopped([]string{"pod/default/a"}))
	n.makeUnreadable("state/stopped.json")
	names, isDurable, err := n.last.Stopped()
	must(t, err)
	if wantLines(t, names, "pod/default/a"); isDurable {
		t.Error("the list would not be saved again")
	}
}

func TestReadErrorKeepsTheRecordOfARemovedPod(t *testing.T) {
	n := twoPods(t)
	n.last.Removed().Add(pod("web", "web1"), func(*v1.Pod) {})
	undo := n.makeUnreadable("state/departed/web1.json")
	n.last.Removed()
	undo()
	wantLines(t, n.last.Removed().Names("default"), "web")
}

func TestARemovedPodIsRememberedWhileTheStateFolderTakesNoWrites(t *testing.T) {
	n := twoPods(t)
	n.write("state/departed", "a file in the folder's place")
	n.last.Removed().Add(pod("web", "web1"), func(*v1.Pod) { t.Error("its logs were deleted") })
	removed := n.last.Removed() // as the next agent
	if removed.Get("default", "web") == nil {
		t.Error("it is forgotten")
	}
	must(t, os.Remove(n.path("state/departed")))
	removed.Save()
	must(t, os.RemoveAll(n.path("run/departed"))) // as a reboot does
	wantLines(t, n.last.Removed().Names("default"), "web")
}

func TestPodsThatNeverRanPushOutEachOther(t *testing.T) {
	n := twoPods(t)
	ran := pod("web", "web1")
	ran.Status.StartTime = new(metav1.Now())
	n.last.Removed().Add(ran, func(*v1.Pod) {})
	removed := n.last.Removed()
	for i := range 40 {
		removed.Add(pod(fmt.Sprint("big", i), fmt.Sprint("big", i)), func(*v1.Pod) {})
	}
	if names := removed.Names("default"); len(names) != 32 || names[0] != "web" || names[31] != "big39" {
		t.Errorf("kept %v", names)
	}
}

func TestFailedDeleteIsRetried(t *testing.T) {
	n := newNode(t)
	s, _ := n.open()
	n.save("a", 1, false)
	must(t, os.MkdirAll(n.path("state/pods/a.json/obstacle"), 0o700))
	s.Delete("a")
	must(t, os.Remove(n.path("state/pods/a.json/obstacle")))
	s.RetryDeletes()
	n.wantPods()
}
