package files

import (
	"path/filepath"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/source/manifest"
	"podherd/internal/apitypes"
	"podherd/internal/deadline"
)

// locateTimeout is how long Locate waits for a folder on a dead file server.
const locateTimeout = 2 * time.Second

// Locate is [manifest.Locate] for a published pod from dir. It reads the file
// anew, because keeping every field's line would cost more memory than the objects.
func Locate(dir string, pod *v1.Pod) (lines map[string]int, template string) {
	return locate(dir, pod.Annotations[apitypes.SourceAnnotation], pod.Name)
}

// LocateObject returns the lines of the spec of an object that has no pods. source is its file and line.
func LocateObject(dir, source, name string) map[string]int {
	lines, _ := locate(dir, source, name)
	return lines
}

func locate(dir, source, name string) (lines map[string]int, template string) {
	colon := strings.LastIndexByte(source, ':')
	line, err := strconv.Atoi(source[colon+1:])
	if colon < 0 || err != nil || !filepath.IsLocal(source[:colon]) {
		return nil, ""
	}
	data, err := deadline.Call(dir, locateTimeout, func() ([]byte, error) {
		data, _, err := readWhole(filepath.Join(dir, source[:colon]), false, false)
		return data, err
	})
	if err != nil {
		return nil, ""
	}
	return manifest.Locate(data, line, name)
}
