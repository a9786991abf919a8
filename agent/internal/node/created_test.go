package node

import (
	"errors"
	"os"
	"testing"
	"time"
)

func TestCreatedAtWithoutBirthTimes(t *testing.T) {
	file, then := t.TempDir()+"/first", time.Unix(1e9, 0)
	if err := errors.Join(os.WriteFile(file, nil, 0o600), os.Chtimes(file, then, then)); err != nil {
		t.Fatal(err)
	}
	if got := CreatedAt("/proc", file); !got.Equal(then) {
		t.Errorf("got %s, want %s", got, then)
	}
}
