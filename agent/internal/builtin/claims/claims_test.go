package claims

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/yaml"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/state"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func object[T any](name, spec string) *T {
	into := new(T)
	if err := yaml.Unmarshal([]byte("{metadata: {namespace: default, name: "+name+", uid: "+name+"}, spec: {"+spec+"}}"), into); err != nil {
		panic(err)
	}
	return into
}

func claim(name, more string) *v1.PersistentVolumeClaim {
	return object[v1.PersistentVolumeClaim](name, "resources: {requests: {storage: 2Gi}}, "+more)
}

func volume(name, size, more string) *v1.PersistentVolume {
	return object[v1.PersistentVolume](name, "hostPath: {path: /srv/site}, capacity: {storage: "+size+"}, "+more)
}

func podUsing(name, claim string) *v1.Pod {
	return object[v1.Pod](name, "volumes: [{persistentVolumeClaim: {claimName: "+claim+"}}]")
}

// binder is a running Binder whose Want returns once the bindings are written. It needs synctest.
type binder struct{ *Binder }

func open(t *testing.T, dir string, pods ...*v1.Pod) binder {
	t.Helper()
	b, err := Open(Config{
		RecordDir: dir + "/claims", DataDir: dir + "/volumes", Pods: func() []*v1.Pod { return pods },
		Publish: func([]*v1.PersistentVolumeClaim, []*v1.PersistentVolume) {}, RuleChanged: func() {},
	})
	must(t, err)
	go b.Run(t.Context())
	return binder{b}
}

func (b binder) Want(wanted desired.Storage) {
	b.Binder.Want(wanted)
	synctest.Wait()
}

func (b binder) wantHeld(t *testing.T, pod *v1.Pod, text string) {
	t.Helper()
	if got := b.Rule(pod).Message; !strings.Contains(got, text) || text == "" && got != "" {
		t.Errorf("pod %s waits because of %q, want %q", pod.Name, got, text)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(err), text) {
		t.Errorf("got %v, want %s", err, text)
	}
}

func TestChoice(t *testing.T) {
	volumes := []*v1.PersistentVolume{
		volume("big", "9Gi", ""), volume("small", "1Gi", ""), volume("snug", "2Gi", ""), volume("taken", "2Gi", "storageClassName: busy"),
		volume("kept", "5Gi", "claimRef: {name: owner}"), volume("slow", "2Gi", "storageClassName: slow"),
	}
	for _, test := range []struct{ name, spec, want string }{
		{"a", "", "snug"},
		{"owner", "", "kept"},
		{"a", "storageClassName: slow", "slow"},
		{"a", "storageClassName: busy", "a folder"},
		{"a", "volumeName: kept", "reserved for claim default/owner"},
		{"a", "volumeName: small", "is smaller"},
		{"a", "volumeName: none", `"none" not found`},
		{"a", "selector: {matchLabels: {a: b}}", "matches its selector"},
		{"a", `storageClassName: "", accessModes: [ReadWriteMany]`, "rules out a local folder"},
	} {
		got := "a folder"
		if chosen, err := choose(claim(test.name, test.spec), volumes, map[string]key{"taken": {Name: "other"}}); err != nil {
			got = err.Error()
		} else if chosen != nil {
			got = chosen.Name
		}
		if !strings.Contains(got, test.want) {
			t.Errorf("%s {%s}: got %s, want %s", test.name, test.spec, got, test.want)
		}
	}
}

func TestSavedBindingsAreNeverMadeAnew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		must(t, os.CopyFS(dir+"/claims", os.DirFS("testdata/format1")))
		b, site := open(t, dir), podUsing("web", "site")
		wanted := desired.Storage{Claims: []*v1.PersistentVolumeClaim{claim("db", ""), claim("site", "")}, Pods: []*v1.Pod{podUsing("db", "db"), site}}
		b.Want(wanted)
		if got := b.List()[0]; got.Status != "Lost" || got.Location != dir+"/volumes/default/db" {
			t.Errorf("a claim without its folder is %+v", got)
		}
		b.wantHeld(t, site, `"disk" is no longer in the manifests`)

		wanted.Volumes = []*v1.PersistentVolume{volume("disk", "2Gi", "")}
		b.Want(wanted)
		if claimed, err := b.Use(site, "site"); err != nil || claimed.FirstUse != nil {
			t.Errorf("a used hostPath may be created again, or: %v", err)
		}

		wanted.Volumes = []*v1.PersistentVolume{volume("disk", "2Gi", "")}
		wanted.Volumes[0].Spec.HostPath.Path = "/srv/misspelt"
		b.Want(wanted)
		if claimed, err := b.Use(site, "site"); err != nil || claimed.FirstUse != nil {
			t.Errorf("an edited hostPath may be created, or: %v", err)
		}

		record := b.recordPath(key{Namespace: "default", Name: "site"})
		must(t, os.WriteFile(record, []byte("{"), 0o600))
		b = open(t, dir)
		b.Want(wanted)
		b.wantHeld(t, site, "its record is damaged")

		must(t, os.WriteFile(record, []byte(`{"format":2}`), 0o600))
		_, err := Open(b.cfg)
		wantError(t, err, "newer release")
	})
}

func TestOnePodAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		one, two := podUsing("one", "db"), podUsing("two", "db")
		b := open(t, t.TempDir(), one, two)
		b.Want(desired.Storage{Claims: []*v1.PersistentVolumeClaim{claim("db", "accessModes: [ReadWriteOncePod]")}, Pods: []*v1.Pod{one, two}})
		_, err := b.Use(one, "db")
		must(t, err)
		_, err = b.Use(two, "db")
		wantError(t, err, "pod one is using it")
		one.Status.Phase = v1.PodSucceeded
		_, err = b.Use(two, "db")
		must(t, err)

		b.Want(desired.Storage{})
		if _, err := b.Remove("default", "db"); !apierrors.IsConflict(err) {
			t.Errorf("removing the claim of terminating pods: %v", err)
		}
		if _, err := b.Remove("default", "../.."); !apierrors.IsNotFound(err) {
			t.Errorf("removing what is no claim: %v", err)
		}
	})
}

func TestFailedAndUnreadableRecordsAreTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, pod := t.TempDir(), podUsing("db", "db")
		wanted := desired.Storage{Claims: []*v1.PersistentVolumeClaim{claim("db", "")}, Pods: []*v1.Pod{pod}}
		b := open(t, dir)
		record := b.recordPath(key{Namespace: "default", Name: "db"})
		must(t, os.MkdirAll(record+state.Draft, 0o700))
		b.Want(wanted)
		b.wantHeld(t, pod, "is a directory")
		must(t, os.Remove(record+state.Draft))
		time.Sleep(retryPeriod + time.Second)
		b.wantHeld(t, pod, "")
		whole, err := os.ReadFile(record)
		must(t, err)

		must(t, errors.Join(os.Rename(record, dir+"/whole"), os.Mkdir(record, 0o700)))
		b = open(t, dir)
		b.Want(wanted)
		b.wantHeld(t, pod, "its record cannot be read")
		must(t, errors.Join(os.Remove(record), os.Rename(dir+"/whole", record)))
		time.Sleep(retryPeriod + time.Second)
		b.wantHeld(t, pod, "")
		if now, _ := os.ReadFile(record); !bytes.Equal(now, whole) {
			t.Errorf("the claim was bound anew: %s", now)
		}
	})
}

func TestWantWaitsForNoDiskAndTwoClaimsNeverShareAVolume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		one, two := podUsing("one", "one"), podUsing("two", "two")
		b, err := Open(Config{RecordDir: t.TempDir(), Publish: func([]*v1.PersistentVolumeClaim, []*v1.PersistentVolume) {}, RuleChanged: func() {}})
		must(t, err)
		wanted := desired.Storage{Claims: []*v1.PersistentVolumeClaim{claim("two", `storageClassName: ""`)}, Volumes: []*v1.PersistentVolume{volume("disk", "2Gi", "")}}
		b.Want(wanted) // nothing writes the binding yet
		wanted.Claims = append([]*v1.PersistentVolumeClaim{claim("one", `storageClassName: ""`)}, wanted.Claims...)
		b.Want(wanted)
		if held := b.Rule(two); held.Reason != "" || !strings.Contains(held.Message, "to be bound") {
			t.Errorf("while its binding is written: %+v", held)
		}
		go b.Run(t.Context())
		synctest.Wait()
		binder{b}.wantHeld(t, two, "")
		binder{b}.wantHeld(t, one, "no free PersistentVolume")
	})
}

func TestHungWriteOfOneClaimHoldsUpNoOther(t *testing.T) {
	dir, site, db := t.TempDir(), podUsing("web", "site"), podUsing("db", "db")
	must(t, os.CopyFS(dir+"/claims", os.DirFS("testdata/format1")))
	b := open(t, dir).Binder
	moved := volume("disk", "2Gi", "")
	moved.Spec.HostPath.Path = "/srv/moved"
	wanted := desired.Storage{Claims: []*v1.PersistentVolumeClaim{claim("db", ""), claim("site", "")}, Volumes: []*v1.PersistentVolume{moved}}
	b.Want(wanted)
	draft := b.recordPath(key{Namespace: "default", Name: "site"}) + state.Draft
	must(t, syscall.Mkfifo(draft, 0o600)) // opening it to write waits for a reader
	var hung sync.WaitGroup
	hung.Go(func() { _, _ = b.Use(site, "site") })
	for reached := false; !reached; time.Sleep(time.Millisecond) {
		b.mu.Lock()
		reached = len(b.holders) > 0
		b.mu.Unlock()
	}

	b.Want(wanted)
	_, err := b.Use(db, "db")
	must(t, err)
	if listed := b.List(); len(listed) != 2 {
		t.Errorf("listed %v", listed)
	}
	_, err = os.ReadFile(draft)
	must(t, err)
	hung.Wait()
}
