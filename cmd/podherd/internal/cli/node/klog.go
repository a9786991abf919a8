package node

import (
	"context"
	"log/slog"
	"runtime"
	"strings"
)

// libraryLog passes what Kubernetes' libraries log on to the agent's log.
type libraryLog struct{ slog.Handler }

// Enabled stops at the debug level, below which client-go logs whole Secrets.
func (h libraryLog) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelDebug && h.Handler.Enabled(ctx, level)
}

// Handle lowers the streaming libraries' lines, which repeat as errors what they have told a client.
func (h libraryLog) Handle(ctx context.Context, record slog.Record) error {
	caller, _ := runtime.CallersFrames([]uintptr{record.PC}).Next()
	if strings.HasPrefix(caller.Function, "k8s.io/streaming/") || strings.HasPrefix(caller.Function, "k8s.io/cri-streaming/") {
		record.Level = slog.LevelDebug
	}
	if !h.Enabled(ctx, record.Level) {
		return nil
	}
	return h.Handler.Handle(ctx, record)
}

func (h libraryLog) WithAttrs(attrs []slog.Attr) slog.Handler {
	return libraryLog{h.Handler.WithAttrs(attrs)}
}

func (h libraryLog) WithGroup(name string) slog.Handler { return libraryLog{h.Handler.WithGroup(name)} }
