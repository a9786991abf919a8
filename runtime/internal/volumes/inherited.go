package volumes

import (
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
	"podherd/runtime/internal/podconfig"
)

// inherited is what containers have mounted in a shared volume. Only the first
// release started such containers, and they may run on after an upgrade.
// The versions that they use are kept until they have ended.
type inherited struct {
	// points has the version that holds each mount point. Later versions have a link to it.
	points map[string]string
	// subPaths are the files and folders that are mounted, each with its version in front.
	subPaths []string
}

// copiesMarker exists in a sandbox all of whose runs get copies.
func (s Set) copiesMarker() string { return filepath.Join(s.MountDir, "copies") }

// inheritedMounts leaves out the containers that have ended, or that have a copy by now.
func (s Set) inheritedMounts(volume v1.Volume, hasCopy map[string]bool) (in inherited, err error) {
	if exists(s.copiesMarker()) {
		return in, nil
	}
	dir, err := filepath.EvalSymlinks(s.Path(volume))
	if err != nil {
		return in, err
	}
	in.points = map[string]string{}
	for _, c := range podspec.Containers(&s.Pod.Spec) {
		if hasCopy[c.Name] || hasEnded(s.Pod, c.Name) {
			continue
		}
		for _, name := range namesMountedIn(c, volume.Name) {
			if resolved, err := filepath.EvalSymlinks(filepath.Join(dir, name)); err == nil {
				if version, rest, _ := strings.Cut(strings.TrimPrefix(resolved, dir+"/"), "/"); isVersion(version) && rest == name {
					in.points[name] = version
				}
			}
		}
	}
	mounts, err := mountsAt(s.runDir(""), mountinfo.PrefixFilter)
	for _, m := range mounts {
		if _, inside, found := strings.Cut(m.Root, "/.."); found && exists(dir+"/.."+inside) {
			in.subPaths = append(in.subPaths, ".."+inside)
		}
	}
	return in, err
}

func hasEnded(pod *v1.Pod, container string) bool {
	return slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), func(s v1.ContainerStatus) bool {
		return s.Name == container && s.State.Terminated != nil
	})
}

// namesMountedIn returns the places in a volume at which a container has other mounts.
func namesMountedIn(c *v1.Container, volume string) (names []string) {
	places := []string{"/etc/hostname", "/etc/hosts", "/etc/resolv.conf", path.Join("/", c.TerminationMessagePath)}
	for _, mount := range c.VolumeMounts {
		places = append(places, path.Join("/", mount.MountPath))
	}
	for _, mount := range c.VolumeMounts {
		if mount.Name == volume && path.Clean(mount.SubPath) == "." && mount.SubPathExpr == "" {
			names = append(names, directlyInside(path.Join("/", mount.MountPath), places)...)
		}
	}
	return names
}

func (in inherited) uses(version string) bool {
	for _, holder := range in.points {
		if holder == version {
			return true
		}
	}
	return slices.ContainsFunc(in.subPaths, func(sub string) bool { return Within(sub, version) })
}

// writeCovered updates the files at and below mount points where they are, for the
// containers that mount nothing there. It returns the others, which go into a new version.
func (in inherited) writeCovered(root *os.Root, files podconfig.Files) (others podconfig.Files, err error) {
	others = podconfig.Files{}
	for name, file := range files {
		others[name] = file
		for point, version := range in.points {
			if overlap(name, point) {
				delete(others, name)
			}
			place := path.Join(version, name)
			if Within(name, point) && !hasContent(root, place, file.Data) && !slices.ContainsFunc(in.subPaths, func(sub string) bool { return Within(place, sub) }) {
				err = errors.Join(err, overwrite(root, place, file.Data))
			}
		}
	}
	return others, err
}

// overwrite keeps a file's inode, owner and mode. It passes over what is not a plain file.
func overwrite(root *os.Root, name string, data []byte) error {
	if info, err := root.Lstat(name); err != nil || !info.Mode().IsRegular() {
		return nil //nolint:nilerr // a mount point cannot be replaced
	}
	file, err := onlyRegular(root.OpenFile(name, os.O_WRONLY|os.O_TRUNC|unix.O_NONBLOCK, 0))
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}
