package image

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// loadedLibrary matches a line of ldd's that ends in a path and a load address.
var loadedLibrary = regexp.MustCompile(`(?m)(/\S+) \(0x[0-9a-f]+\)$`)

// Programs copies this machine's programs, given by their paths in the image, and the shared libraries that they load.
func Programs(sources map[string]string) ([]File, error) {
	all := maps.Clone(sources)
	// The shell brings the loader, which ldd leaves out for a program that needs it but no library.
	listing, err := exec.Command("ldd", append(slices.Collect(maps.Values(sources)), "/bin/sh")...).Output()
	if exit := new(exec.ExitError); err != nil && !errors.As(err, &exit) { // ldd fails for a static program
		return nil, fmt.Errorf("list shared libraries: %w", err)
	}
	for _, match := range loadedLibrary.FindAllStringSubmatch(string(listing), -1) {
		all[filepath.Clean(match[1])] = match[1]
	}
	var files []File
	for _, path := range slices.Sorted(maps.Keys(all)) {
		data, err := os.ReadFile(all[path])
		if err != nil {
			return nil, err
		}
		files = append(files, File{Path: strings.TrimPrefix(path, "/"), Mode: 0o755, Data: data})
	}
	return files, nil
}
