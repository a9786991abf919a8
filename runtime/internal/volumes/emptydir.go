package volumes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"podherd/internal/deadline"
	"podherd/lifecycle/podspec"
)

// setUpEmptyDir gives the folder its mode before its name, so that one which
// exists is complete and keeps whatever mode the pod has given it since.
func (s Set) setUpEmptyDir(source *v1.EmptyDirVolumeSource, dir string, step deadline.Step) error {
	if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	tmp := s.Dir + ".draft" // not among the volumes, any of which could have its name
	if err := errors.Join(os.MkdirAll(s.Dir, 0o700), os.RemoveAll(tmp), os.Mkdir(tmp, 0o700), s.setEmptyDirMode(source, tmp, step)); err != nil {
		return err
	}
	return os.Rename(tmp, dir)
}

func (s Set) setEmptyDirMode(source *v1.EmptyDirVolumeSource, dir string, step deadline.Step) error {
	mode := uint32(0o777)
	if source != nil && source.Mode != nil {
		mode = uint32(*source.Mode)
	}
	if err := unix.Chmod(dir, mode); err != nil {
		return fmt.Errorf("chmod %s: %w", dir, err)
	}
	return s.applyFSGroup(dir, readWrite, step)
}

func (s Set) mountEmptyDir(source *v1.EmptyDirVolumeSource, dir string, step deadline.Step) (err error) {
	switch {
	case source.Medium == v1.StorageMediumMemory:
		err = mountTmpfs(dir, s.memorySize(source.SizeLimit))
	case strings.HasPrefix(string(source.Medium), string(v1.StorageMediumHugePages)):
		err = s.mountHugePages(source, dir)
	default:
		err = fmt.Errorf("unknown emptyDir medium %q", source.Medium)
	}
	if err != nil {
		return err
	}
	return s.setEmptyDirMode(source, dir, step)
}

// memorySize is the least of the volume's limit, the pod's and the node's memory.
func (s Set) memorySize(limit *resource.Quantity) int64 {
	size, limits := s.Allocatable.Memory().Value(), podspec.Limits(&s.Pod.Spec)
	if pod := limits.Memory().Value(); pod > 0 {
		size = min(size, pod)
	}
	if limit != nil && limit.Value() > 0 {
		size = min(size, limit.Value())
	}
	return size
}

// mountTmpfs keeps the data out of swap where the kernel can.
func mountTmpfs(dir string, size int64) error {
	if err := makeMountPoint(dir, true); err != nil {
		return err
	}
	options := fmt.Sprintf("mode=777,size=%d", size)
	err := unix.Mount("tmpfs", dir, "tmpfs", 0, options+",noswap")
	if errors.Is(err, unix.EINVAL) {
		err = unix.Mount("tmpfs", dir, "tmpfs", 0, options)
	}
	return os.NewSyscallError("mount tmpfs", err)
}

func (s Set) mountHugePages(source *v1.EmptyDirVolumeSource, dir string) error {
	size, named := strings.CutPrefix(string(source.Medium), string(v1.StorageMediumHugePagesPrefix))
	for _, c := range podspec.Containers(&s.Pod.Spec) {
		for name := range c.Resources.Requests {
			if requested, huge := strings.CutPrefix(string(name), v1.ResourceHugePagesPrefix); huge && !named {
				size, named = requested, true
			}
		}
	}
	var options []string
	if page, err := resource.ParseQuantity(size); err == nil {
		options = append(options, fmt.Sprintf("pagesize=%d", page.Value()))
	}
	if source.SizeLimit != nil && source.SizeLimit.Value() > 0 {
		options = append(options, fmt.Sprintf("size=%d", source.SizeLimit.Value()))
	}
	if err := makeMountPoint(dir, true); err != nil {
		return err
	}
	return os.NewSyscallError("mount hugetlbfs", unix.Mount("nodev", dir, "hugetlbfs", 0, strings.Join(options, ",")))
}
