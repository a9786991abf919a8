package runtime

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/internal/diskspace"
)

// containerd must write in order to delete. On a full or read-only disk a stop
// therefore postpones what it cannot delete, which package task tries again.
// RemovePod, which first frees the pod's data, waits until it has gone.

// postponedTimeout bounds RemovePod's wait for containerd.
const postponedTimeout = 30 * time.Second

func (r *Runtime) makeRoom(forRemoval bool) {
	if r.cfg.MakeRoom != nil {
		r.cfg.MakeRoom(forRemoval)
	}
}

// postponedPath exists while containerd may have records of a pod's dead containers.
func (r *Runtime) postponedPath(pod *v1.Pod) string {
	return filepath.Join(r.cfg.RunDir, "postponed", string(pod.UID))
}

// postpone takes the error of a deletion, and returns nil if it only has to wait for the disk.
func (r *Runtime) postpone(pod *v1.Pod, err error) error {
	if !diskspace.IsFull(err) && !diskspace.IsReadOnly(err) {
		return err
	}
	if markErr := writeFile(r.postponedPath(pod), "", 0o600); markErr != nil {
		return errors.Join(err, markErr)
	}
	r.warn(pod, "CleanupPostponed", "What is left of a stopped container stays until the disk can be written to: "+err.Error())
	return nil
}

// deletePostponed fails for as long as the disk is in the way.
func (r *Runtime) deletePostponed(pod *v1.Pod) error {
	if _, err := os.Lstat(r.postponedPath(pod)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), postponedTimeout)
	defer cancel()
	r.makeRoom(true)
	left, err := r.listContainers(ctx, pod.UID)
	for _, record := range left {
		err = errors.Join(err, r.tasks.Delete(ctx, record.ID))
	}
	if err = errors.Join(err, r.removeVolumes(ctx, pod)); err != nil {
		return err
	}
	return os.Remove(r.postponedPath(pod))
}

// shortenLogsIfFull leaves only the end of the logs of a pod that is being removed, if their disk needs the room.
func (r *Runtime) shortenLogsIfFull(pod *v1.Pod) {
	if pod.DeletionTimestamp == nil || pod.Status.StartTime == nil || !diskspace.NearlyFull(r.cfg.LogDir) {
		return
	}
	if err := r.ShortenLogs(pod); err != nil { // a failing log disk must not keep the pod
		r.cfg.Logger.Warn("cannot shorten a removed pod's logs on a full disk", "pod", pod.Namespace+"/"+pod.Name, "reason", err)
	}
}
