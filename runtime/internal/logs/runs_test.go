package logs

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"podherd/runtime/internal/logs/stream"
)

func TestOnlyADamagedStreamIsWorthAWarning(t *testing.T) {
	var log bytes.Buffer
	c := &Client{cfg: Config{Dir: t.TempDir(), Logger: slog.New(slog.NewTextHandler(&log, nil))}}
	for name, damage := range map[string]func(spec string) error{
		"half-deleted": os.Remove,
		"half-made":    func(spec string) error { return os.Truncate(spec, 0) },
		"garbled":      func(spec string) error { return os.Truncate(spec, 1) },
	} {
		folder, err := stream.Create(c.cfg.Dir, stream.Spec{Run: Run{ID: name}})
		must(t, err)
		must(t, damage(filepath.Join(string(folder), "spec.json")))
	}
	must(t, c.load())
	if left, _ := stream.List(c.cfg.Dir); len(left) > 0 {
		t.Errorf("left: %v", left)
	}
	if got := log.String(); strings.Count(got, "\n") != 1 || !strings.Contains(got, "garbled") {
		t.Errorf("logged:\n%s", got)
	}
}
