package files

import (
	"path/filepath"
	"strconv"
	"strings"

	"podherd/agent/internal/source/manifest"
)

// Locate is [manifest.Locate] for a "file:line" in dir. It reads the file
// anew, because keeping every field's line would cost more memory than the objects.
func Locate(dir, source, pod string) (lines map[string]int, template string) {
	colon := strings.LastIndexByte(source, ':')
	line, err := strconv.Atoi(source[colon+1:])
	if colon < 0 || err != nil || !filepath.IsLocal(source[:colon]) {
		return nil, ""
	}
	data, _, err := readWhole(filepath.Join(dir, source[:colon]), false, false)
	if err != nil {
		return nil, ""
	}
	return manifest.Locate(data, line, pod)
}
