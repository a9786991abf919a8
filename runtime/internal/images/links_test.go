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

func TestAnyInMounts(t *testing.T) {
	root := fstest.MapFS{"bin/sh": {}, "run/file": {}}
	for name, target := range map[string]string{"var/run": "/run", "bin/tool": "../data/tool", "app": "/srv/current", "loop": "/loop"} {
		root[name] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte(target)}
	}
	for name, want := range map[string]bool{
		"/": false, "/bin/sh": false, "/missing/sh": false, "/database": false, "/app/./run": false, "/dev/null": false,
		"/data": true, "/bin/tool": true, "/run/file": true, "/data/../bin/sh": true, "/bin/../data/x": true, "/loop": true, "/dev/shm/x": true,
	} {
		if got := anyInMounts(root, []string{"/bin/sh", name}, []string{"/data", "/var/run", "/dev/shm"}); got != want {
			t.Errorf("%s leads into a mount: %v, want %v", name, got, want)
		}
	}
}
