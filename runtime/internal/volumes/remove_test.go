package volumes

import (
	"errors"
	"io/fs"
	"os"
	"testing"
)

func TestRemovalFollowsNoLink(t *testing.T) {
	tree, outside := t.TempDir()+"/tree", t.TempDir()
	if err := errors.Join(
		os.MkdirAll(tree+"/a/b", 0o755), os.WriteFile(tree+"/a/b/file", nil, 0o600), os.Symlink(outside, tree+"/a/link"),
		os.WriteFile(outside+"/kept", nil, 0o600), RemoveTree(tree),
	); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Lstat(tree); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the tree is still there: %v", err)
	}
	if _, err := os.Stat(outside + "/kept"); err != nil {
		t.Error(err)
	}
}
