package logline

import (
	"log/slog"
	"strings"
	"testing"
)

func TestJSONEscapesHiddenCharacters(t *testing.T) {
	var out strings.Builder
	slog.New(NewJSON(&out, slog.LevelInfo)).Warn("failed", "reason", "a\u009b\u202e")
	if want := `"reason":"a\u009b\u202e"}` + "\n"; !strings.HasSuffix(out.String(), want) {
		t.Errorf("got %+q, want it to end in %s", out.String(), want)
	}
}
