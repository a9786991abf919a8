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

// mountPlaces goes from the shortest path to the longest, as the OCI runtime does: a mount hides the links below it.
func mountPlaces(root fs.FS, paths []string) map[string]string {
	places, mounted := map[string]string{}, map[string]bool{"/proc": true, "/dev": true, "/sys": true}
	depth := func(name string) int { return strings.Count(path.Join("/", name), "/") }
	for _, name := range sorting.Sorted(slices.Values(paths), func(a, b string) int { return cmp.Compare(depth(a), depth(b)) }) {
		places[name] = followLinks(root, path.Join("/", name), mounted)
		mounted[places[name]] = true
	}
	return places
}

// followLinks stays inside the image. It leaves a path with a loop as it is, for the OCI runtime to refuse.
func followLinks(root fs.FS, name string, mounted map[string]bool) string {
	at, rest := "/", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(at, rest[0])
		if rest = rest[1:]; mounted[next] {
			if slices.Contains(rest, "..") { // where that leads depends on what is mounted
				return name
			}
			return path.Join(next, path.Join(rest...))
		}
		target, err := fs.ReadLink(root, path.Join(".", next))
		if err != nil { // it is no link, or not there yet
			at = next
			continue
		}
		if links++; links > maxLinks {
			return name
		} else if path.IsAbs(target) {
			at = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return at
}
