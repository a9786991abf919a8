package main

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/fstest"
)

const source = `
-- go.mod
module podherd
go 1.26
-- agent/agent.go
package agent
import ("iter"; "podherd/agent/internal/files")
type File = files.File
type Agent struct{ private files.Private }
func (*Agent) Watch() iter.Seq[files.Change] { return nil }
const Limit = 1
-- agent/internal/files/files.go
package files
type File struct { Path string; Errors []Problem; place }
type place struct{ Folder string }
type Problem struct{ Line int; Cause *Problem }
func (Problem) String() string { return "" }
type Change interface{ Apply() }
type Private struct{ Count int }
-- probes/probes.go
package probes
func Run() {}
`

func checkout(t *testing.T, text string) string {
	t.Helper()
	files := fstest.MapFS{}
	for _, file := range strings.Split(text, "\n-- ")[1:] {
		path, content, _ := strings.Cut(file, "\n")
		files[path] = &fstest.MapFile{Data: []byte(content)}
	}
	dir := t.TempDir()
	if err := os.CopyFS(dir, files); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestChanges(t *testing.T) {
	released := checkout(t, source)
	for _, c := range []struct{ name, from, to, want string }{
		{"an internal package moves", "internal/files", "internal/source/files", ""},
		{"an internal type is renamed", "Problem", "Finding", ""},
		{"a field is added", "Path string", "Path, Owner string", ""},
		{"an internal type that users cannot reach changes", "Count int", "Total int", ""},
		{"a constant is removed", "const Limit = 1", "", "Limit: removed"},
		{"a method is renamed", "Watch()", "Follow()", "Watch: removed"},
		{"a package is removed", "-- probes/", "-- internal/probes/", "podherd/probes: removed"},
		{"an aliased type loses a field", "Path string;", "", "File.Path: removed"},
		{"an aliased type loses a promoted field", "Folder string", "", "Folder: removed"},
		{"a field's field is retyped", "Line int", "Line uint", "Line: changed from int to uint"},
		{"a field's type loses a method", "String()", "Text()", "String: removed"},
		{"a field's method is retyped", "String()", "String(bool)", "String: changed"},
		{"an interface in a type argument gains a method", "Apply()", "Apply(); Undo()", "Undo: added"},
		{"a generic type is exported", "func Run() {}", "func Run() {}; type Set[T any] []T", "has type parameters"},
		{"a package does not build", "func Run() {}", "func Run(Missing) {}", "undefined: Missing"},
	} {
		t.Run(c.name, func(t *testing.T) {
			if !strings.Contains(source, c.from) {
				t.Fatalf("the source has no %q", c.from)
			}
			err := run([]string{released, checkout(t, strings.ReplaceAll(source, c.from, c.to))})
			if (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}
