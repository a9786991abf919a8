package claims

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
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

func user(name, claim string) *v1.Pod {
	return object[v1.Pod](name, "volumes: [{persistentVolumeClaim: {claimName: "+claim+"}}]")
}

func open(t *testing.T, dir string, pods ...*v1.Pod) *Book {
	t.Helper()
	b, err := Open(Config{RecordDir: dir + "/claims", DataDir: dir + "/volumes", Pods: func() []*v1.Pod { return pods }, Changed: func() {}})
	must(t, err)
	return b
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
		volume("kept", "5Gi", "claimRef: {name: heir}"), volume("slow", "2Gi", "storageClassName: slow"),
	}
	for _, test := range []struct{ name, spec, want string }{
		{"a", "", "snug"},
		{"heir", "", "kept"},
		{"a", "storageClassName: slow", "slow"},
		{"a", "storageClassName: busy", "a folder"},
		{"a", "volumeName: kept", "reserved for claim default/heir"},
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
	dir := t.TempDir()
	must(t, os.CopyFS(dir+"/claims", os.DirFS("testdata/format1")))
	b, site := open(t, dir), user("web", "site")
	wanted := Wanted{Claims: []*v1.PersistentVolumeClaim{claim("db", ""), claim("site", "")}, Pods: []*v1.Pod{user("db", "db"), site}}
	b.Want(wanted)
	if got := b.List()[0]; got.Status != "Lost" || got.Location != dir+"/volumes/default/db" {
		t.Errorf("a claim without its folder is %+v", got)
	}
	wantError(t, b.Obstacle(site), `"disk" is no longer in the manifests`)

	wanted.Volumes = []*v1.PersistentVolume{volume("disk", "2Gi", "")}
	b.Want(wanted)
	if _, firstUse, err := b.Use(site, "site"); err != nil || firstUse != nil {
		t.Errorf("a used hostPath may be created again, or: %v", err)
	}

	wanted.Volumes = []*v1.PersistentVolume{volume("disk", "2Gi", "")}
	wanted.Volumes[0].Spec.HostPath.Path = "/srv/misspelt"
	b.Want(wanted)
	if _, firstUse, err := b.Use(site, "site"); err != nil || firstUse != nil {
		t.Errorf("an edited hostPath may be created, or: %v", err)
	}

	record := b.recordPath(key{Namespace: "default", Name: "site"})
	must(t, os.WriteFile(record, []byte("{"), 0o600))
	b = open(t, dir)
	b.Want(wanted)
	wantError(t, b.Obstacle(site), "its record is damaged")

	must(t, os.WriteFile(record, []byte(`{"format":2}`), 0o600))
	_, err := Open(b.cfg)
	wantError(t, err, "newer release")
}

func TestOnePodAtATime(t *testing.T) {
	one, two := user("one", "db"), user("two", "db")
	b := open(t, t.TempDir(), one, two)
	b.Want(Wanted{Claims: []*v1.PersistentVolumeClaim{claim("db", "accessModes: [ReadWriteOncePod]")}, Pods: []*v1.Pod{one, two}})
	_, _, err := b.Use(one, "db")
	must(t, err)
	_, _, err = b.Use(two, "db")
	wantError(t, err, "pod one is using it")
	one.Status.Phase = v1.PodSucceeded
	_, _, err = b.Use(two, "db")
	must(t, err)

	b.Want(Wanted{})
	if _, err := b.Remove("default", "db"); !errors.Is(err, ErrRefused) {
		t.Errorf("removing the claim of pods on their way out: %v", err)
	}
	if _, err := b.Remove("default", "../.."); !errors.Is(err, ErrUnknown) {
		t.Errorf("removing what is no claim: %v", err)
	}
}
