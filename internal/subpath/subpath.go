// Package subpath says what a subPath selects among the files of a configMap,
// secret, downwardAPI or projected volume. It only computes.
package subpath

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// EventReason is that of the Warning event which reports a failed [Check].
const EventReason = "SubPathNotFound"

// maxListed keeps a message about a large ConfigMap readable.
const maxListed = 20

// Selects returns the name that a file has in a mount of sub, which is "." if
// sub is that file. The link ..data leads to all of the volume's files.
func Selects(sub, file string) (name string, selected bool) {
	if top, rest, _ := strings.Cut(path.Clean(sub), "/"); top == "..data" {
		sub = rest
	}
	switch sub, file = path.Clean(sub), path.Clean(file); sub {
	case ".":
		return file, true
	case file:
		return ".", true
	}
	return strings.CutPrefix(file, sub+"/")
}

// Check fails if sub selects none of a volume's files. The error quotes
// written instead, since an expanded subPathExpr may hold a secret.
func Check(volume, written, sub string, files []string) error {
	if _, whole := Selects(sub, "..any"); whole || slices.ContainsFunc(files, func(file string) bool {
		_, selected := Selects(sub, file)
		return selected
	}) {
		return nil
	}
	keys := slices.Compact(slices.Sorted(slices.Values(files)))
	has := "has no keys"
	if len(keys) > 0 {
		has = fmt.Sprintf("has %q", keys[0])
		for _, key := range keys[1:min(len(keys), maxListed)] {
			has += fmt.Sprintf(", %q", key)
		}
	}
	if len(keys) > maxListed {
		has += fmt.Sprintf(" and %d more", len(keys)-maxListed)
	}
	return fmt.Errorf("%s, so the container gets an empty folder; the volume %s", noKey(volume, written), has)
}

func noKey(volume, written string) string {
	return fmt.Sprintf("subPath %q is no key of volume %q", written, volume)
}

// EventMessage words a failed [Check] of one of a container's mounts.
func EventMessage(container string, failure error) string {
	return fmt.Sprintf("In container %q, %v", container, failure)
}

// EventPrefix is how the [EventMessage] about one mount begins.
func EventPrefix(container, volume, written string) string {
	return EventMessage(container, errors.New(noKey(volume, written)))
}
