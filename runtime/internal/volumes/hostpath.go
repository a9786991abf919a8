package volumes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
)

func setUpHostPath(source *v1.HostPathVolumeSource) error {
	kind := v1.HostPathUnset
	if source.Type != nil {
		kind = *source.Type
	}
	info, err := os.Stat(source.Path)
	if errors.Is(err, fs.ErrNotExist) {
		// A folder made here would stand in the way of the device when it is plugged in.
		if path := filepath.Clean(source.Path); Within(path, "/dev") && !Within(path, "/dev/shm") {
			return fmt.Errorf("waiting for %s to appear; nothing is created under /dev", source.Path)
		}
		switch kind {
		case v1.HostPathUnset, v1.HostPathDirectoryOrCreate:
			return errors.Join(os.MkdirAll(source.Path, 0o755), os.Chmod(source.Path, 0o755))
		case v1.HostPathFileOrCreate:
			file, err := os.OpenFile(source.Path, os.O_CREATE|unix.O_NONBLOCK, 0o644)
			if err != nil {
				return err
			}
			return errors.Join(file.Chmod(0o644), file.Close())
		default:
		}
	} else if err != nil || kind == v1.HostPathUnset {
		return err
	}
	if name, mode := fileTypeOf(kind); info == nil || info.Mode().Type() != mode {
		return fmt.Errorf("hostPath type check failed: %s is not a %s", source.Path, name)
	}
	return nil
}

func fileTypeOf(kind v1.HostPathType) (string, fs.FileMode) {
	switch kind {
	case v1.HostPathFile, v1.HostPathFileOrCreate:
		return "file", 0
	case v1.HostPathSocket:
		return "socket file", fs.ModeSocket
	case v1.HostPathCharDev:
		return "character device", fs.ModeDevice | fs.ModeCharDevice
	case v1.HostPathBlockDev:
		return "block device", fs.ModeDevice
	default:
		return "directory", fs.ModeDir
	}
}

// device returns the device that a volume of type CharDevice or BlockDevice
// grants. It is read at each start, since its number changes when it is plugged in again.
func device(source *v1.HostPathVolumeSource) (*specs.LinuxDeviceCgroup, error) {
	if source == nil || source.Type == nil {
		return nil, nil
	}
	kind := map[v1.HostPathType]string{v1.HostPathCharDev: "c", v1.HostPathBlockDev: "b"}[*source.Type]
	if kind == "" {
		return nil, nil
	}
	var stat unix.Stat_t
	if err := unix.Stat(source.Path, &stat); err != nil {
		return nil, err
	}
	number := uint64(stat.Rdev) //nolint:unconvert // narrower on some machines
	return &specs.LinuxDeviceCgroup{Allow: true, Type: kind, Major: new(int64(unix.Major(number))), Minor: new(int64(unix.Minor(number)))}, nil
}
