package state

import (
	"fmt"
	"os"
	"path/filepath"
)

// UnmountedMarker is the file with which a user says that a folder is meant to
// have left its mount. It is deleted once that is noted, so it counts only once.
const UnmountedMarker = ".unmounted"

// CheckMounted fails if dir is now on a mount above the one that held it before. What
// it shows then is the bare mount point, which must not be taken for its content.
func CheckMounted(dir, before, now string) error {
	marker := filepath.Join(dir, UnmountedMarker)
	if len(now) >= len(before) {
		return nil
	} else if _, err := os.Lstat(marker); err == nil {
		return nil
	}
	return fmt.Errorf("%s is no longer mounted; mount it again or, to use the folder as it is now, run: touch %s", before, marker)
}
