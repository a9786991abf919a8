package node

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"k8s.io/klog/v2"
	streaming "k8s.io/streaming/pkg/runtime"
)

func TestTheLibrariesLogThroughTheAgentsLogger(t *testing.T) {
	t.Cleanup(klog.ClearLogger)
	const failure, repeated = `{"level":"ERROR","msg":"refreshing credentials"}`, `{"level":"DEBUG","msg":"Unhandled Error"}`
	for level, want := range map[slog.Level]string{slog.LevelInfo: failure + "\n", -100: failure + "\n" + repeated + "\n"} {
		var log strings.Builder
		klog.SetSlogLogger(slog.New(libraryLog{slog.NewJSONHandler(&log, &slog.HandlerOptions{Level: level, ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key != slog.LevelKey && a.Key != slog.MessageKey {
				return slog.Attr{}
			}
			return a
		}})}))
		klog.Errorf("refreshing %s", "credentials")
		streaming.HandleError(errors.New("the command failed"))
		klog.Background().WithValues("verb", "GET").V(8).Info("Response Body")
		if log.String() != want {
			t.Errorf("at level %v, the log is:\n%s", level, log.String())
		}
	}
}
