package runtime

import (
	"cmp"
	"context"
	"os"

	v1 "k8s.io/api/core/v1"

	"podherd/runtime/internal/logs"
	"podherd/runtime/internal/ocispec"
	"podherd/runtime/internal/volumes"
)

const (
	messageBytes  = 4096
	fallbackBytes = 2048
	fallbackLines = 80

	messagesFolder = "messages"
)

func (r *Runtime) messagePath(run Run) string {
	return r.dataPath(run.Pod.UID, messagesFolder, run.id())
}

func (r *Runtime) messageBind(run Run) ocispec.Bind {
	return ocispec.Bind{Source: r.messagePath(run), Destination: cmp.Or(run.container().TerminationMessagePath, v1.TerminationMessagePathDefault)}
}

func (r *Runtime) terminationMessage(ctx context.Context, run Run, code int32) string {
	message := fileTail(r.messagePath(run), messageBytes)
	if c := run.container(); message != "" || code == 0 || c == nil || c.TerminationMessagePolicy != v1.TerminationMessageFallbackToLogsOnError {
		return message
	}
	end := &tail{limit: fallbackBytes}
	_ = r.logs.Read(ctx, run.log(), logs.Query{Tail: new(int64(fallbackLines))}, end) // a missing log says nothing
	return string(end.data)
}

// fileTail returns "" for a file that cannot be read.
func fileTail(path string, limit int64) string {
	file, err := volumes.OpenFile(path, os.O_RDONLY, 0)
	if err != nil {
		return ""
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return ""
	}
	data := make([]byte, min(info.Size(), limit))
	n, _ := file.ReadAt(data, info.Size()-int64(len(data)))
	return string(data[:n])
}

// tail keeps the end of what is written to it.
type tail struct {
	limit int
	data  []byte
}

func (t *tail) Write(data []byte) (int, error) {
	t.data = append(t.data, data...)
	t.data = t.data[max(0, len(t.data)-t.limit):]
	return len(data), nil
}
