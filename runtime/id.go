package runtime

import (
	"os"
	"path/filepath"
	"sync"

	"podherd/runtime/internal/task"
)

// oldIDs holds the ids, in the first release's form, of the runs that an upgrade took over.
// It belongs to the process because a [Run] knows no Runtime. Ids hold a UID, so those of two never clash.
var oldIDs sync.Map

// id is the run's name in containerd.
func (run Run) id() string {
	old := task.OldID(string(run.Pod.UID), run.Container, run.Number)
	if _, kept := oldIDs.Load(old); kept {
		return old
	}
	return task.ID(string(run.Pod.UID), run.Container, run.Number)
}

// ContainerID is the run's id as a pod's status gives it.
func (run Run) ContainerID() string { return "containerd://" + run.id() }

// keepOldIDs finds those runs without containerd, which may be down. A run has a task folder
// from before its container is made until a reboot, and a file for its termination message beyond that.
func (r *Runtime) keepOldIDs() error {
	dirs := []string{tasksDir(r.cfg.RunDir)}
	pods, _ := os.ReadDir(r.podData()) // missing until the first pod
	for _, pod := range pods {
		dirs = append(dirs, filepath.Join(r.podData(), pod.Name(), messagesFolder))
	}
	for i, dir := range dirs {
		entries, err := os.ReadDir(dir)
		if i == 0 && err != nil && !os.IsNotExist(err) { // running containers would seem to be gone
			return err
		}
		for _, entry := range entries {
			if task.IsOldID(entry.Name()) {
				oldIDs.Store(entry.Name(), struct{}{})
			}
		}
	}
	return nil
}

func tasksDir(runDir string) string { return filepath.Join(runDir, "tasks") }
