package claims

import (
	"errors"
	"io/fs"
	"os"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/internal/apitypes"
	"podherd/internal/deadline"
)

// mountTimeout bounds the wait for a volume on a dead mount.
const mountTimeout = 2 * time.Second

// mustExist reports whether a pod would wait for the volume's path rather than make it.
func mustExist(volume *v1.PersistentVolume, r record) bool {
	if volume == nil || volume.Spec.NFS != nil {
		return false
	} else if host := volume.Spec.HostPath; host != nil && r.Used == "" && modeOf(volume.Spec.VolumeMode) != v1.PersistentVolumeBlock {
		return host.Type != nil && *host.Type != v1.HostPathUnset && *host.Type != v1.HostPathDirectoryOrCreate && *host.Type != v1.HostPathFileOrCreate
	}
	return true
}

// checkLocation marks a claim as Lost if its location is not there.
func checkLocation(e *apitypes.Claim, r record, mode v1.PersistentVolumeMode) {
	path, what := e.Location, "folder"
	if mode == v1.PersistentVolumeBlock {
		what = "device"
	}
	switch _, err := deadline.Call(path, mountTimeout, func() (fs.FileInfo, error) { return os.Stat(path) }); {
	case errors.Is(err, deadline.ErrExceeded):
		e.Message = "its " + what + " does not answer; is it on a dead mount?"
	case errors.Is(err, fs.ErrNotExist):
		e.Status, e.Message = string(v1.ClaimLost), "its "+what+" is missing"
	case err != nil:
		e.Status, e.Message = string(v1.ClaimLost), err.Error()
	case r.Mount.Path == path:
		if _, err := checkMount(r, path); err != nil {
			e.Status, e.Message = string(v1.ClaimLost), err.Error()
		}
	}
}
