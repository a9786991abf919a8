package main

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestFindsWhatOnly32BitsBreak(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"go.mod":    "module m\n\ngo 1.24\n",
		"m.go":      "package m\n\nimport \"syscall\"\n\nfunc block(s syscall.Statfs_t) int64 { return s.Bsize }\n",
		"m_test.go": "package m\n\nfunc size() int { return 1 << 40 }\n",
	} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("GOARCH", "arm64")
	if err := check("", []string{"./..."}); err != nil {
		t.Errorf("on arm64: %v", err)
	}
	t.Setenv("GOARCH", "arm")
	got := fmt.Sprint(check("", []string{"./..."}))
	if strings.Count(got, "m.go:5:") != 1 || strings.Count(got, "m_test.go:3:") != 1 {
		t.Errorf("on arm, want one error in each file, got: %s", got)
	}
}
