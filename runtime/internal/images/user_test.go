package images

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"
)

func TestLookUpUser(t *testing.T) {
	full := fstest.MapFS{
		"etc/passwd":   {Data: []byte("/store/passwd"), Mode: fs.ModeSymlink},
		"store/passwd": {Data: []byte("root:x:0:0::/:\nweb:x:33:34::/:\n")},
		"etc/group":    {Data: []byte("root:x:0:root\nwheel:x:10:root,web\nweb:x:34:web\naudio:x:29:web\n")},
	}
	for _, c := range []struct {
		image      fs.FS
		name, want string
	}{
		{full, "0", "{0 0 [0 10]}"},
		{full, "web", "{33 34 [34 10 29]}"},
		{full, "33", "{33 34 [34 10 29]}"},
		{full, "web:audio", "{33 29 [29 10]}"},
		{full, "33:7", "{33 7 [7 10 29]}"},
		{full, "1000", "{1000 0 [0]}"},
		{full, "1000:wheel", "{1000 10 [10]}"},
		{full, "nobody", "no users found"},
		{full, "web:nogroup", "no groups found"},
		{full, "web:audio:x", "no groups found"},
		{full, "-1", "-1 is out of range"},
		{full, "4294967296", "4294967296 is out of range"},
		{full, "0:99999999999999999999", "99999999999999999999 is out of range"},
		{fstest.MapFS{}, "5:6", "{5 6 [6]}"},
		{fstest.MapFS{}, "web", "file does not exist"},
		{fstest.MapFS{"etc/passwd": full["store/passwd"]}, "web", "{33 34 [34]}"},
	} {
		resolved, err := lookUpUser(c.image, c.name)
		got := fmt.Sprint(resolved)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasSuffix(got, c.want) {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestAFIFOInAnImageDoesNotBlockTheLookUp(t *testing.T) {
	for fifo, links := range map[string][]string{"etc/passwd": nil, "etc/group": nil, "etc/target": {"etc/passwd"}} {
		dir := t.TempDir()
		err := errors.Join(os.Mkdir(filepath.Join(dir, "etc"), 0o700), syscall.Mkfifo(filepath.Join(dir, fifo), 0o600))
		for _, link := range links {
			err = errors.Join(err, os.Symlink("/"+fifo, filepath.Join(dir, link)))
		}
		root, openErr := os.OpenRoot(dir)
		if err != nil || openErr != nil {
			t.Fatal(err, openErr)
		}
		if _, err := lookUpUser(root.FS(), "0:staff"); fmt.Sprint(err) != "/"+fifo+" is not a regular file" {
			t.Errorf("%s: got %v", fifo, err)
		}
		_ = root.Close()
	}
}
