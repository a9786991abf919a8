package runtime

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/runtime/internal/logs"
	"podherd/runtime/internal/task"
)

// KeepLogs is the body of the process that writes the containers' output to
// their log files. It outlives the agent, and saves exit codes while that is
// down; see [Config.KeeperCommand].
func KeepLogs(ctx context.Context, dir string, logger *slog.Logger) error {
	return logs.Keep(ctx, dir, func(ctx context.Context, run logs.Run) {
		runcState, err := os.Readlink(runcStateLink(dir))
		if err == nil {
			err = task.SaveExit(ctx, tasksDir(filepath.Dir(dir)), runcState, run.ID)
		}
		// Nothing is there if the task is deleted already, or has another shim than runc's.
		if err != nil && ctx.Err() == nil && !errors.Is(err, fs.ErrNotExist) {
			logger.Warn("cannot save an exit code", "pod", run.Namespace+"/"+run.Pod, "container", run.Container, "reason", err)
		}
	}, logger)
}

func keeperDir(runDir string) string { return filepath.Join(runDir, "logs") }

// runcStateLink tells the keeper where runc's state is, through which it finds the shims.
func runcStateLink(keeperDir string) string { return filepath.Join(keeperDir, "runc") }

func (r *Runtime) linkRuncState(runcRoot string) {
	link := runcStateLink(keeperDir(r.cfg.RunDir))
	_ = os.Remove(link) // an earlier agent's
	if err := os.Symlink(filepath.Join(runcRoot, r.cfg.ContainerdNamespace), link); err != nil {
		r.cfg.Logger.Warn("exit codes may be lost while the agent and containerd are both down", "reason", err)
	}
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
