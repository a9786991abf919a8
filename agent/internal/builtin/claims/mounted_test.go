package claims

import (
	"os"
	"path/filepath"
	"testing"
)

func TestOnlyAFolderBelowTheLostMountIsOutOfReach(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	link := dir + "/link"
	must(t, os.MkdirAll(dir+"/disk/data", 0o700))
	must(t, os.Symlink(dir+"/disk/data", link))
	_, err = checkMount(record{Mount: mount{link, dir + "/disk"}}, link)
	wantError(t, err, "is no longer mounted")
	_, err = checkMount(record{Mount: mount{link, dir + "/earlier-disk"}}, link)
	must(t, err)
}
