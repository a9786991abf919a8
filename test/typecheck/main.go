// Typecheck reports the type errors of packages and their tests, for the GOARCH in its environment.
//
//	typecheck TAGS PATTERN...
//
// It compiles nothing. For another processor, go vet would first compile every dependency, which takes minutes.
package main

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"slices"
	"strings"

	"golang.org/x/tools/go/packages"
)

func main() {
	if len(os.Args) < 3 {
		fmt.Fprintln(os.Stderr, "usage: typecheck TAGS PATTERN...")
		os.Exit(2)
	}
	if err := check(os.Args[1], os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func check(tags string, patterns []string) error {
	here, err := os.Getwd()
	if err != nil {
		return err
	}
	loaded, err := packages.Load(&packages.Config{
		Mode:  packages.NeedName | packages.NeedImports | packages.NeedDeps | packages.NeedTypes | packages.NeedTypesSizes,
		Tests: true, BuildFlags: []string{"-tags=" + tags},
		ParseFile: func(files *token.FileSet, path string, text []byte) (*ast.File, error) {
			file, err := parser.ParseFile(files, path, text, parser.SkipObjectResolution)
			if err == nil && !strings.HasPrefix(path, here+"/") {
				dropBodies(file)
			}
			return file, err
		},
	}, patterns...)
	if err != nil {
		return err
	}
	var problems []string
	for _, p := range loaded {
		if strings.HasSuffix(p.ID, ".test") { // the main package that go test writes
			continue
		}
		for _, problem := range p.Errors {
			problems = append(problems, problem.Error())
		}
	}
	if len(problems) == 0 {
		return nil
	}
	slices.Sort(problems) // a package with tests is loaded twice
	return errors.New(strings.Join(slices.Compact(problems), "\n"))
}

// dropBodies leaves of a dependency what its importers need. The errors that this causes in it are not reported.
func dropBodies(file *ast.File) {
	for _, declaration := range file.Decls {
		if function, ok := declaration.(*ast.FuncDecl); ok {
			function.Body = nil
		}
	}
}
