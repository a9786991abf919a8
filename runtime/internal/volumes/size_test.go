package volumes

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"testing"
)

func TestMeasureCountsEachBlockOnce(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	data := make([]byte, 1<<20)
	rand.Read(data) // a filesystem may compress
	err := errors.Join(
		os.MkdirAll(dir+"/a/b", 0o700), os.WriteFile(dir+"/a/b/file", data, 0o600), os.Link(dir+"/a/b/file", dir+"/again"),
		os.WriteFile(outside+"/large", bytes.Repeat(data, 4), 0o600), os.Symlink(outside, dir+"/link"),
		os.WriteFile(dir+"/sparse", nil, 0o600), os.Truncate(dir+"/sparse", 1<<30))
	for i := range 500 { // more than one read of the folder returns
		err = errors.Join(err, os.WriteFile(fmt.Sprintf("%s/a/empty-%d", dir, i), nil, 0o600))
	}
	if err != nil {
		t.Fatal(err)
	}
	var soFar Size
	if size, err := Measure(t.Context(), dir, func(size Size) { soFar = size }); err != nil || size.Bytes < 1<<20 || size.Bytes >= 2<<20 || size.Inodes != 506 {
		t.Errorf("got %+v, %v; want a little over 1 MiB in 506 inodes", size, err)
	}
	if soFar.Inodes != 500 {
		t.Errorf("the last report on the way was %+v, want one of 500 inodes", soFar)
	}
	if size, err := Measure(t.Context(), dir+"/missing", nil); err != nil || size != (Size{}) {
		t.Errorf("a missing folder: got %+v, %v", size, err)
	}
}
