package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"podherd/internal/deadline"
	"podherd/internal/sorting"
	"podherd/runtime/internal/ocispec"
)

var errFileHasMounts = errors.New("it is a file, so nothing can be mounted inside it")

// A mountPoint is a place in a volume at which something else is mounted.
type mountPoint struct {
	name   string
	folder bool
}

// make leaves alone what is there.
func (p mountPoint) make(root *os.Root) error {
	if p.folder {
		return makeFolders(root, p.name)
	}
	if err := makeFolders(root, path.Dir(p.name)); err != nil {
		return err
	}
	file, err := root.OpenFile(p.name, os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return file.Close()
}

// isMissing is false where a link leads out of the volume: only the OCI runtime can follow that.
func (p mountPoint) isMissing(root *os.Root) bool {
	info, err := root.Stat(p.name)
	return err == nil && info.IsDir() != p.folder || errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR)
}

// directlyInside returns the places below outer, as seen from it, that are inside no other place below it.
func directlyInside(outer string, places []string) (names []string) {
	below := slices.DeleteFunc(slices.Clone(places), func(place string) bool { return place == outer || !Within(place, outer) })
	for _, place := range below {
		if !slices.ContainsFunc(below, func(other string) bool { return other != place && Within(place, other) }) {
			names = append(names, strings.TrimPrefix(place[len(outer):], "/"))
		}
	}
	return names
}

// mountPointsIn looks at the sources of the binds directly inside outer. Of two at one place, the later counts.
func mountPointsIn(outer string, binds []ocispec.Bind) (points []mountPoint, err error) {
	sources, places := map[string]string{}, []string(nil)
	for _, bind := range binds {
		place := path.Join("/", bind.Destination)
		if _, known := sources[place]; !known {
			places = append(places, place)
		}
		sources[place] = bind.Source
	}
	for _, name := range directlyInside(outer, places) {
		var info fs.FileInfo
		source := sources[path.Join(outer, name)]
		if err := deadline.At(source).Run(context.Background(), func(deadline.Step) (err error) {
			info, err = os.Stat(source)
			return err
		}); err != nil {
			return nil, err
		}
		points = append(points, mountPoint{name, info.IsDir()})
	}
	return points, nil
}

// nest gives each read-only mount the mount points that the OCI runtime cannot
// make in it. It returns the binds of mounts.
func (s Set) nest(mounts []mounted, others []ocispec.Bind, run string) ([]ocispec.Bind, error) {
	binds, order := make([]ocispec.Bind, len(mounts)), make([]int, len(mounts))
	for i, m := range mounts {
		binds[i], order[i] = m.bind, i
	}
	// Inner ones first: whether one is a file is known only once it has been copied.
	sorting.Sort(order, func(a, b int) int { return cmp.Compare(len(binds[b].Destination), len(binds[a].Destination)) })
	for _, i := range order {
		m := &mounts[i]
		if !m.bind.ReadOnly {
			continue
		}
		points, err := mountPointsIn(m.bind.Destination, slices.Concat(others, binds))
		switch dir := s.copyDir(run, m.container, i); {
		case err != nil:
		case s.holdsFiles(m.Name) && (m.sub != "." || len(points) > 0):
			binds[i].Source, err = s.copyFiles(m, points, dir)
		case len(points) > 0:
			binds[i].Source, err = addMountPoints(m, points, dir)
		}
		if err != nil {
			return nil, fmt.Errorf("volumeMount %q at %s: %w", m.Name, m.bind.Destination, err)
		}
	}
	return binds, nil
}

// addMountPoints makes them in an emptyDir or a claim, as a writable mount would. Any other
// volume is not podherd's to write to, and gets a stand-in at dir. It returns what to mount.
func addMountPoints(m *mounted, points []mountPoint, dir string) (string, error) {
	own := m.volume.EmptyDir != nil || m.volume.Ephemeral != nil || m.volume.PersistentVolumeClaim != nil
	source := m.bind.Source
	if err := runIn(m.volume, deadline.At(m.writable), func(step deadline.Step) error {
		root, err := os.OpenRoot(m.writable + "/.")
		if errors.Is(err, unix.ENOTDIR) {
			return errFileHasMounts
		} else if err != nil {
			return err
		}
		defer func() { _ = root.Close() }()
		missing := slices.DeleteFunc(slices.Clone(points), func(p mountPoint) bool {
			return !p.isMissing(root) || own && p.make(root) == nil && !p.isMissing(root)
		})
		if len(missing) == 0 {
			return nil
		}
		source = dir
		return mountStandIn(m.bind, points, source, step)
	}); err != nil {
		return "", err
	}
	return source, nil
}
