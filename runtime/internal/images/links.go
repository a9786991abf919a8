package images

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"podherd/internal/sorting"
)

// maxLinks is how many links the kernel follows in one path.
const maxLinks = 40

type placesKey struct{ snapshot, paths string }

// MountPlaces says where a mount at each of these paths ends up, given the image's links, such as
// /var/run to /run. The first time for an image and the paths, it calls inspect to read the image's files.
func (s *Store) MountPlaces(image Image, paths []string, inspect func(read func(fs.FS) error) error) (map[string]string, error) {
	places, err := cached(s.cache, placesKey{image.Snapshot, strings.Join(paths, "\x00")}, func() (found map[string]string, err error) {
		err = inspect(func(root fs.FS) error {
			found = mountPlaces(root, paths)
			return nil
		})
		return found, err
	})
	if err != nil {
		return nil, fmt.Errorf("follow the image's links: %w", err)
	}
	return maps.Clone(places), nil
}

type inMountsKey struct{ snapshot, paths, mounts string }

// AnyInMounts reports whether one of the paths leads into one of the mounts. It calls inspect as MountPlaces does.
func (s *Store) AnyInMounts(image Image, paths, mounts []string, inspect func(read func(fs.FS) error) error) (bool, error) {
	return cached(s.cache, inMountsKey{image.Snapshot, strings.Join(paths, "\x00"), strings.Join(mounts, "\x00")}, func() (found bool, err error) {
		err = inspect(func(root fs.FS) error {
			found = anyInMounts(root, paths, mounts)
			return nil
		})
		return found, err
	})
}

// anyInMounts is also true of a path with a loop.
func anyInMounts(root fs.FS, paths, mounts []string) bool {
	mounted := map[string]bool{}
	for _, place := range mountPlaces(root, mounts) {
		mounted[place] = true
	}
	return slices.ContainsFunc(paths, func(name string) bool {
		place, inMount := followLinks(root, name, mounted)
		return inMount || place == ""
	})
}

// mountPlaces goes from the shortest path to the longest, as the OCI runtime does: a mount hides the links below it.
func mountPlaces(root fs.FS, paths []string) map[string]string {
	places, mounted := map[string]string{}, map[string]bool{"/proc": true, "/dev": true, "/sys": true}
	depth := func(name string) int { return strings.Count(path.Join("/", name), "/") }
	for _, name := range sorting.Sorted(slices.Values(paths), func(a, b string) int { return cmp.Compare(depth(a), depth(b)) }) {
		place, _ := followLinks(root, path.Join("/", name), mounted)
		places[name] = cmp.Or(place, path.Join("/", name)) // a loop is for the OCI runtime to refuse
		mounted[places[name]] = true
	}
	return places
}

// followLinks stays inside the image. The place is empty if it cannot be told, as for a path with a loop.
func followLinks(root fs.FS, name string, mounted map[string]bool) (place string, inMount bool) {
	at, rest := "/", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(at, rest[0])
		if rest = rest[1:]; mounted[next] {
			if slices.Contains(rest, "..") { // where that leads depends on what is mounted
				return "", true
			}
			return path.Join(next, path.Join(rest...)), true
		}
		target, err := fs.ReadLink(root, path.Join(".", next))
		if err != nil { // it is no link, or not there yet
			at = next
			continue
		}
		if links++; links > maxLinks {
			return "", false
		} else if path.IsAbs(target) {
			at = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return at, false
}
