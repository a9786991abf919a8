package install_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"podherd/cmd/podherd/internal/install"
)

func TestClosingAgainLeavesTheNextBatchAlone(t *testing.T) {
	folder := t.TempDir()
	put := func(text string) *install.Batch {
		batch, err := install.Begin(folder, func() { t.Fatal("the folder is still locked") })
		if err == nil {
			err = errors.Join(batch.Stage("web.yaml", []byte(text)), batch.Commit())
		}
		if err != nil {
			t.Fatal(err)
		}
		return batch
	}
	first := put("first")
	first.Close()
	second := put("second")
	defer second.Close()
	first.Close()
	err := second.Undo()
	if text, _ := os.ReadFile(filepath.Join(folder, "web.yaml")); err != nil || string(text) != "first" {
		t.Errorf("the undo gave %v, and left %q", err, text)
	}
}
