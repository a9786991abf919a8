package runtime

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
)

// Handlers returns the runtimes that a RuntimeClass may name, beginning with the default, whose name is empty.
func Handlers() (handlers []v1.NodeRuntimeHandler) {
	names := []string{"runc", "crun", "youki"}
	program := regexp.MustCompile(`^(?:containerd-shim-([a-z0-9-]+)-v[12]|([a-z0-9-]+)-container-runtime)$`)
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		entries, _ := os.ReadDir(dir) // PATH may name what is not there
		for _, entry := range entries {
			if match := program.FindStringSubmatch(entry.Name()); match != nil {
				names = append(names, match[1]+match[2])
			}
		}
	}
	names = slices.DeleteFunc(names, func(name string) bool {
		_, err := findHandler(name)
		return err != nil
	})
	slices.Sort(names)
	recursive := !errors.Is(unix.MountSetattr(-1, "", 0, &unix.MountAttr{}), unix.ENOSYS)
	for _, name := range slices.Insert(slices.Compact(names), 0, "") {
		handlers = append(handlers, v1.NodeRuntimeHandler{Name: name, Features: &v1.NodeRuntimeHandlerFeatures{RecursiveReadOnlyMounts: &recursive, UserNamespaces: new(false)}})
	}
	return handlers
}
