package agent

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/source/files"
	"podherd/agent/internal/state/disk"
	"podherd/agent/internal/state/store"
	"podherd/internal/apitypes"
	"podherd/internal/diskspace"
)

// openDisk makes room at once if the disk is full, since containerd may be unable to start without.
func (a *agent) openDisk() {
	a.disk = disk.New(disk.Config{
		StateDir: a.cfg.StateDir, SetCondition: a.status.SetCondition, Record: a.recordNode, Repaired: a.repaired,
		Logger: a.cfg.Logger,
		Writable: func() {
			a.store.RetryDeletes()
			a.timelines.Removed.Save()
		},
	})
	a.disk.MakeRoom(false)
}

// savePod draws on the reserve if it must: unsaved, a pod's end would be forgotten at a reboot.
func (a *agent) savePod(pod store.Pod, durable bool) error {
	err := a.store.Save(pod, durable)
	if diskspace.IsFull(err) {
		a.disk.MakeRoom(false)
		err = a.store.Save(pod, durable)
	}
	if err != nil {
		a.disk.SaveFailed(err)
	}
	return err
}

// checkRoom fails while a pod that is replaced could get no successor for want of disk.
func (a *agent) checkRoom() error {
	if err := a.disk.CheckRoom(); err != nil {
		return err
	}
	if folder, err := a.runtime.ImageFolder(context.Background()); err == nil { // a lost containerd is reported elsewhere
		return disk.CheckRoomIn(folder)
	}
	return nil
}

func (a *agent) watchedFiles() files.Config {
	cfg := a.cfg.files()
	cfg.CheckRoom, cfg.SaveFailed, cfg.BeforeSave = a.checkRoom, a.disk.SaveFailed, a.controller.Retain
	cfg.AfterScan = a.folder.RemoveOrphanedHooks
	cfg.EditWaits = func(problem apitypes.ManifestProblem) {
		a.recordNode(v1.EventTypeWarning, "FailedSave", problem.String())
	}
	return cfg
}

// manifestFiles is the verdict on each file, with what the controller cannot act on.
func (a *agent) manifestFiles() []ManifestFile {
	snapshot := a.manifests.Load()
	if snapshot == nil {
		return nil
	}
	// An edit that waited counts as saved only once the status of its workloads is no longer the old version's.
	if last := a.actedOn.Load(); last != nil && slices.ContainsFunc(last.Files, func(f ManifestFile) bool { return f.Unsaved != "" }) {
		snapshot = last
	}
	all, unsaved := slices.Clone(snapshot.Files), a.controller.Unsaved()
	for i, file := range all {
		for _, key := range file.Objects {
			if cause, failing := unsaved[key]; failing && all[i].Unsaved == "" {
				all[i].Unsaved = key + " stays as it is until its state can be saved: " + cause
				all[i].Errors = append(slices.Clip(file.Errors), ManifestProblem{File: file.Path, Message: all[i].Unsaved})
			}
		}
	}
	return all
}

func (a *agent) describeNode(ctx context.Context) *v1.Node {
	a.disk.Refresh(ctx)
	return a.status.Describe(ctx)
}

// describeNodeOften writes nothing to a disk that looks well.
func (a *agent) describeNodeOften(ctx context.Context) *v1.Node {
	a.disk.RefreshIfInDoubt(ctx)
	return a.status.Describe(ctx)
}
