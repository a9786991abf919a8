package volumes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	v1 "k8s.io/api/core/v1"
)

func setUpHostPath(source *v1.HostPathVolumeSource) error {
	kind := v1.HostPathUnset
	if source.Type != nil {
		kind = *source.Type
	}
	info, err := os.Stat(source.Path)
	if errors.Is(err, fs.ErrNotExist) {
		switch kind {
		case v1.HostPathUnset, v1.HostPathDirectoryOrCreate:
			return errors.Join(os.MkdirAll(source.Path, 0o755), os.Chmod(source.Path, 0o755))
		case v1.HostPathFileOrCreate:
			file, err := os.OpenFile(source.Path, os.O_CREATE, 0o644)
			if err != nil {
				return err
			}
			return errors.Join(file.Chmod(0o644), file.Close())
		default:
		}
	} else if err != nil || kind == v1.HostPathUnset {
		return err
	}
	if name, mode := expected(kind); info == nil || info.Mode().Type() != mode {
		return fmt.Errorf("hostPath type check failed: %s is not a %s", source.Path, name)
	}
	return nil
}

func expected(kind v1.HostPathType) (string, fs.FileMode) {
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
