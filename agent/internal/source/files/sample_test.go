package files

import (
	"log/slog"
	"maps"
	"testing"

	"golang.org/x/sys/unix"
)

// testdata/mounts1 remembers the mount of a manifest folder.
// Every later release must open it, so never edit it: add a sample for a new format.
func TestSampleKeepsItsMounts(t *testing.T) {
	want := map[string]mount{"/srv/manifests": {"/srv", unix.EXT4_SUPER_MAGIC}}
	if got := loadMounts("testdata/mounts1", slog.New(slog.DiscardHandler)).known; !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
