package runtime

import (
	"context"
	"io"
	"log/slog"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/runtime/internal/logs"
)

// KeepLogs is the body of the process that writes the containers' output to
// their log files. It outlives the agent; see [Config.KeeperCommand].
func KeepLogs(ctx context.Context, dir string, logger *slog.Logger) error {
	return logs.Keep(ctx, dir, logger)
}

// ReadLog writes a run's output, obeying every option but Container and
// Previous. If there is no such log the error is fs.ErrNotExist.
func (r *Runtime) ReadLog(ctx context.Context, run Run, opts *v1.PodLogOptions, w io.Writer) error {
	q := logs.Query{Follow: opts.Follow, Timestamps: opts.Timestamps, Tail: opts.TailLines}
	if opts.LimitBytes != nil {
		q.LimitBytes = *opts.LimitBytes
	}
	if opts.SinceTime != nil {
		q.Since = opts.SinceTime.Time
	} else if opts.SinceSeconds != nil {
		q.Since = time.Now().Add(-time.Duration(*opts.SinceSeconds) * time.Second)
	}
	return r.logs.Read(ctx, run.log(), q, w)
}

// RemoveLogs deletes the logs of a pod, of which only the names and UID count.
func (r *Runtime) RemoveLogs(pod *v1.Pod) error {
	return r.logs.RemovePod(pod.Namespace, pod.Name, string(pod.UID))
}

func (r *Runtime) logsDropped(run logs.Run, lines int64) {
	if r.cfg.LogsDropped != nil {
		r.cfg.LogsDropped(v1.ObjectReference{Kind: "Pod", Namespace: run.Namespace, Name: run.Pod, UID: types.UID(run.UID)}, run.Container, lines)
	}
}
