package images

import (
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"
)

func TestMountPlaces(t *testing.T) {
	root := fstest.MapFS{"run/file": {}}
	for name, target := range map[string]string{
		"var/run": "/run", "var/lock": "../run/lock", "chain": "var/run/", "up": "../../run", "loop": "/loop", "dev/shm": "/run/shm", "back": "/dev/../run",
	} {
		root[name] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte(target)}
	}
	for paths, want := range map[string]string{
		"/var/run/secrets/token /run/secrets": "/run/secrets/token /run/secrets",
		"/var/run var/lock/a/":                "/run /run/lock/a",
		"/chain/a /up/b":                      "/run/a /run/b",
		"/var/run/a /var":                     "/var/run/a /var",
		"/dev/shm /loop/a /back":              "/dev/shm /loop/a /back",
	} {
		places, got := mountPlaces(root, strings.Fields(paths)), []string(nil)
		for name := range strings.FieldsSeq(paths) {
			got = append(got, places[name])
		}
		if strings.Join(got, " ") != want {
			t.Errorf("mounts at %s end up at %v, want %s", paths, got, want)
		}
	}
}
