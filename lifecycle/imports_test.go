package lifecycle_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// containerdModules leaves out containerd's general libraries, such as errdefs.
var containerdModules = []string{"github.com/containerd/containerd", "github.com/containerd/ttrpc"}

// neverImports holds, for each top folder, the packages that it may not
// import, with everything below them. Tests are exempt.
var neverImports = map[string][]string{
	"lifecycle":   {"github.com/containerd", "os", "net", "syscall", "golang.org/x/sys", "podherd/probes", "podherd/runtime", "podherd/agent"},
	"probes":      containerdModules,
	"runtime":     {"podherd/lifecycle", "podherd/agent"},
	"agent":       containerdModules,
	"cmd/podherd": containerdModules,
	"internal":    {"github.com/containerd", "podherd/lifecycle", "podherd/probes", "podherd/runtime", "podherd/agent"},
}

const allowedEverywhere = "podherd/lifecycle/podspec"

func TestFoldersKeepToTheirImports(t *testing.T) {
	for folder, banned := range neverImports {
		for name, file := range sourcesOf(t, folder, parser.ImportsOnly) {
			for _, spec := range file.Imports {
				path, _ := strconv.Unquote(spec.Path.Value)
				if path != allowedEverywhere && slices.ContainsFunc(banned, func(root string) bool { return strings.HasPrefix(path+"/", root+"/") }) {
					t.Errorf("%s imports %s, which %s must never do", name, path, folder)
				}
			}
		}
	}
}

// alsoImports lists the groups under agent/internal. Each may import itself,
// desired, state and these; package agent connects the rest.
var alsoImports = map[string][]string{
	"desired": nil,
	"source":  nil,
	"pods":    {"node"},
	"node":    nil,
	"builtin": {"node"},
	"status":  {"node"},
	"serve":   {"status"},
	"state":   nil,
}

// groupOf returns the first folder after agent/internal in a path.
func groupOf(path string) (group string, found bool) {
	_, rest, found := strings.Cut(filepath.ToSlash(path), "/agent/internal/")
	group, _, _ = strings.Cut(rest, "/")
	return group, found
}

func TestAgentGroupsKeepToTheirImports(t *testing.T) {
	for name, file := range sourcesOf(t, "agent/internal", parser.ImportsOnly) {
		own, _ := groupOf(name)
		also, listed := alsoImports[own]
		if !listed {
			t.Errorf("%s is in no known group", name)
		}
		for _, spec := range file.Imports {
			path, _ := strconv.Unquote(spec.Path.Value)
			if other, isGroup := groupOf(path); isGroup && !slices.Contains(append(also, own, "desired", "state"), other) {
				t.Errorf("%s imports %s; declare what it needs as an interface or a function, and connect that in agent/wire.go", name, path)
			}
		}
	}
}

// The package needs the types of "time", so its imports cannot show this.
func TestLifecycleHasNoClock(t *testing.T) {
	clock := []string{"Now", "Since", "Until", "Sleep", "After", "AfterFunc", "Tick", "NewTimer", "NewTicker"}
	for name, file := range sourcesOf(t, "lifecycle", parser.SkipObjectResolution) {
		for node := range ast.Preorder(file) {
			use, ok := node.(*ast.SelectorExpr)
			if !ok || !slices.Contains(clock, use.Sel.Name) {
				continue
			}
			if pkg, ok := use.X.(*ast.Ident); ok && (pkg.Name == "time" || pkg.Name == "metav1") {
				t.Errorf("%s uses %s.%s", name, pkg.Name, use.Sel.Name)
			}
		}
	}
}

func TestTheProgramHasOneSort(t *testing.T) {
	generic := []string{"SortFunc", "SortStableFunc", "SortedFunc", "SortedStableFunc"}
	for folder := range neverImports {
		for name, file := range sourcesOf(t, folder, parser.SkipObjectResolution) {
			for node := range ast.Preorder(file) {
				if use, ok := node.(*ast.SelectorExpr); ok && slices.Contains(generic, use.Sel.Name) {
					t.Errorf("%s uses slices.%s, which adds 15 KB to the program for each type; use internal/sorting", name, use.Sel.Name)
				}
			}
		}
	}
}

func sourcesOf(t *testing.T, folder string, mode parser.Mode) map[string]*ast.File {
	files := map[string]*ast.File{}
	err := filepath.WalkDir(filepath.Join("..", folder), func(path string, _ fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
			files[path], err = parser.ParseFile(token.NewFileSet(), path, nil, mode)
		}
		return err
	})
	if err != nil || len(files) == 0 {
		t.Fatalf("read %s: %d files, error %v", folder, len(files), err)
	}
	return files
}
