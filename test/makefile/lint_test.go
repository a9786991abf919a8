// Package makefile tests the Makefile's own rules.
package makefile

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// With findings stored for another path, the linter misses their nolint comments and fails on clean code.
func TestLintKeepsNoFindingsAcrossCheckouts(t *testing.T) {
	makefile, err := os.ReadFile("../../Makefile")
	if err != nil {
		t.Fatal(err)
	}
	first := t.TempDir()
	for name, text := range map[string]string{
		"Makefile": string(makefile),
		"go.mod":   "module empty\n",
		"empty.go": "package empty\n",
		"linter":   "#!/bin/sh\nmkdir -p \"$GOLANGCI_LINT_CACHE\" && cd \"$GOLANGCI_LINT_CACHE\" && ls && touch findings\n",
	} {
		if err := os.WriteFile(filepath.Join(first, name), []byte(text), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("GOLANGCI_LINT_CACHE", t.TempDir())
	seesFindings := func(checkout string) bool {
		t.Helper()
		out, err := exec.Command("make", "-s", "-C", checkout, "lint", "GOLANGCI=./linter").CombinedOutput()
		if err != nil {
			t.Fatalf("make lint: %v\n%s", err, out)
		}
		return strings.Contains(string(out), "findings\n")
	}

	seesFindings(first)
	if !seesFindings(first) {
		t.Error("a second run in the same checkout has lost the findings of the first")
	}
	moved := filepath.Join(t.TempDir(), "moved")
	if err := os.Rename(first, moved); err != nil {
		t.Fatal(err)
	}
	if seesFindings(moved) {
		t.Error("a moved checkout is given the findings of its old place")
	}
}
