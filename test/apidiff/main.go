// Command apidiff fails if a program that builds against an earlier release of
// podherd's packages might not build against this one.
//
//	apidiff OLD-CHECKOUT NEW-CHECKOUT
//
// The rules are those of golang.org/x/exp/apidiff. That package's own command
// compares a type from an internal package by import path and name alone, so it
// would refuse a move and miss a removed field. See [inline] for the difference.
//
// It is a module of its own, to keep its dependencies out of podherd's.
package main

import (
	"errors"
	"fmt"
	"go/types"
	"os"
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "apidiff:", err)
		os.Exit(1)
	}
}

func run(checkouts []string) error {
	if len(checkouts) != 2 {
		return errors.New("usage: apidiff OLD-CHECKOUT NEW-CHECKOUT")
	}
	released, err := load(checkouts[0])
	if err != nil {
		return err
	}
	current, err := load(checkouts[1])
	if err != nil {
		return err
	}
	var incompatible []string
	for _, change := range apidiff.ModuleChanges(released, current).Changes {
		if !change.Compatible {
			incompatible = append(incompatible, change.Message)
		}
	}
	if len(incompatible) > 0 {
		slices.Sort(incompatible)
		return fmt.Errorf("incompatible changes:\n%s", strings.Join(incompatible, "\n"))
	}
	return nil
}

// load returns the packages of a checkout that users may import. Those under test/ only serve the tests.
func load(checkout string) (*apidiff.Module, error) {
	listed, err := packages.Load(&packages.Config{Dir: checkout, Mode: packages.NeedName}, "./...")
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", checkout, err)
	}
	var public []string
	for _, p := range listed {
		if p.Name != "main" && !isInternal(p.PkgPath) && !strings.HasPrefix(p.PkgPath, module+"/test/") {
			public = append(public, p.PkgPath)
		}
	}
	if len(public) == 0 {
		return nil, fmt.Errorf("%s has no packages to compare", checkout)
	}
	loaded, err := packages.Load(&packages.Config{Dir: checkout, Mode: packages.NeedName | packages.NeedTypes}, public...)
	if err != nil {
		return nil, fmt.Errorf("load %s: %w", checkout, err)
	}
	inlined := make([]*types.Package, len(loaded))
	for i, p := range loaded {
		if len(p.Errors) > 0 {
			return nil, fmt.Errorf("load %s: %w", checkout, p.Errors[0])
		}
		if inlined[i], err = inline(p.Types); err != nil {
			return nil, fmt.Errorf("%s in %s: %w", p.PkgPath, checkout, err)
		}
	}
	return &apidiff.Module{Path: module, Packages: inlined}, nil
}

const module = "podherd"

func isInternal(path string) bool {
	return strings.HasPrefix(path, module+"/") && slices.Contains(strings.Split(path, "/"), "internal")
}
