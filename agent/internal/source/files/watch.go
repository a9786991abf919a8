package files

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"podherd/agent/internal/desired/catalog"
	"podherd/internal/apitypes"
)

const (
	// rescanEvery catches what inotify cannot see, such as edits on a file server.
	rescanEvery = 20 * time.Second
	// retryEvery is the pace while the folder cannot be watched or a save fails.
	retryEvery = 2 * time.Second
)

// Watch publishes the current objects: once at the start, even if the folder is
// missing, and then on each change. It calls publish from its own goroutine,
// after saving, and returns nil when ctx ends. It fails only at the start, on
// saved state that it must not touch.
func Watch(ctx context.Context, cfg Config, publish func(Snapshot)) error {
	root, err := filepath.Abs(cfg.Dir)
	if err != nil {
		return fmt.Errorf("find the manifest folder: %w", err)
	}
	store, saved, err := awaitStore(ctx, cfg, root)
	if store == nil {
		return err
	}
	notifier := newNotifier()
	defer notifier.close()
	w := watcher{
		cfg: cfg, log: cfg.Logger, publish: publish, store: store, notifier: notifier,
		folderState: newFolderState(), scanner: &scanner{root: root, watch: notifier.watch, mounts: loadMounts(cfg.StateDir, cfg.Logger)},
	}
	w.folderState.checkRoom = cfg.CheckRoom
	w.folderState.restore(saved)
	w.objects = w.folderState.objects()
	for h, ok := (hints{}), true; ok; {
		h, ok = w.wait(ctx, w.turn(h))
	}
	return nil
}

// awaitStore waits while a broken file's last good version cannot be read: to
// go on without it would stop its pods. It returns no store if ctx ends.
func awaitStore(ctx context.Context, cfg Config, root string) (*store, []version, error) {
	for log := cfg.Logger; ; log = slog.New(slog.DiscardHandler) {
		store, saved, err := openStore(cfg.StateDir, log)
		if err != nil || len(store.unreadable) == 0 {
			return store, saved, err
		}
		if err = store.neededFor((&scanner{root: root, watch: func(_, _ string) bool { return false }}).scan(hints{})); err == nil {
			return store, saved, nil
		}
		log.Warn("cannot read the last good version of a broken manifest; all pods stay as they are until it can be read, or the manifest is mended", "reason", err)
		select {
		case <-ctx.Done():
			return nil, nil, nil
		case <-time.After(retryEvery):
		}
	}
}

type watcher struct {
	cfg         Config
	log         *slog.Logger
	publish     func(Snapshot)
	folderState *folderState
	scanner     *scanner
	store       *store
	notifier    *notifier

	objects          catalog.Catalog // as of the last turn
	firstScan        time.Time
	published        *Snapshot
	unsaved, polling bool
}

// turn scans, decides, saves and publishes. It returns when to look again.
func (w *watcher) turn(h hints) time.Time {
	var scan map[string]scanResult
	began := time.Now()
	waitForGit := gitIsWriting(w.scanner.root, w.folderState.removed)
	if waitForGit {
		began = time.Time{} // so that no removal becomes final
	}
	w.notifier.renew(func() { scan = w.scanner.scan(h) })
	now := time.Now()
	w.folderState.update(scan, began, now)
	w.warnOnce(&w.polling, w.notifier.err, "cannot watch the manifest folder; polling it instead (see the sysctls under fs.inotify)")
	snapshot := w.folderState.snapshot(now)
	if w.cfg.BeforeSave != nil {
		w.cfg.BeforeSave(w.objects, snapshot.Objects)
	}
	if w.cfg.AfterScan != nil {
		w.cfg.AfterScan(w.objects, snapshot)
	}
	w.objects = snapshot.Objects
	var saves errgroup.Group // a new pod waits for both
	saves.Go(w.scanner.mounts.save)
	err := cmp.Or(w.store.save(w.folderState.versions()), saves.Wait())
	w.warnOnce(&w.unsaved, err, "cannot save the last good manifests; saving will be retried")
	if err != nil && w.cfg.SaveFailed != nil {
		w.cfg.SaveFailed(err)
	}

	if w.firstScan.IsZero() {
		w.firstScan = now
	}
	// A file that was removed while the agent was down must not start its pods
	// for a moment, so the first snapshot waits until such removals are final.
	removalDue, removalPending := w.folderState.deadline()
	if w.published != nil || !removalPending || removalDue.After(w.firstScan.Add(removalDelay)) {
		w.publishIfChanged(snapshot)
	}

	pause := rescanEvery
	if w.unsaved || w.polling || w.folderState.hasUnsaved() {
		pause = retryEvery
	}
	if w.scanner.unmounted { // inotify says nothing of a mount
		pause = retryEvery
	}
	if waitForGit {
		pause = gitPollEvery
	} else if removalPending {
		pause = min(pause, removalDue.Sub(now))
	}
	// The kernel reports a close just before it counts the writer as gone, so a
	// busy file is tried again soon, and then less and less often.
	for path, e := range w.folderState.files {
		if e.busy && h.finished[filepath.Base(path)] {
			pause = min(pause, time.Millisecond)
		} else if e.busy {
			pause = min(pause, max(now.Sub(e.opened)/2, 2*time.Millisecond))
		}
	}
	return now.Add(pause)
}

// wait blocks until something happened or it is time. It reports false when ctx ends.
func (w *watcher) wait(ctx context.Context, until time.Time) (hints, bool) {
	timer := time.NewTimer(time.Until(until))
	defer timer.Stop()
	h := hints{finished: map[string]bool{}}
	for due := false; !due; {
		select {
		case <-ctx.Done():
			return h, false
		case <-timer.C:
			due = true
		case events, open := <-w.notifier.events:
			if !open {
				w.notifier.fail()
			}
			due = w.notifier.note(events, &h) || !open
		}
	}
	for range len(w.notifier.events) {
		w.notifier.note(<-w.notifier.events, &h)
	}
	return h, ctx.Err() == nil
}

func (w *watcher) warnOnce(failing *bool, err error, message string) {
	if err != nil && !*failing {
		w.log.Warn(message, "reason", err)
	}
	*failing = err != nil
}

// publishIfChanged publishes a snapshot that differs from the last, and logs each new problem.
func (w *watcher) publishIfChanged(s Snapshot) {
	if w.published != nil && reflect.DeepEqual(*w.published, s) {
		return
	}
	before := map[string]apitypes.ManifestFile{}
	if w.published != nil {
		for _, f := range w.published.Files {
			before[f.Path] = f
		}
	}
	w.published = &s
	w.publish(s)
	for _, f := range s.Files {
		w.logChange(before[f.Path], f)
	}
}

func (w *watcher) logChange(before, now apitypes.ManifestFile) {
	for _, problem := range now.Errors {
		switch {
		case slices.Contains(before.Errors, problem):
		case problem.Message == now.Unsaved:
			w.log.Warn("manifest cannot be saved; its last good version stays current", "file", now.Path, "reason", problem.String())
			if w.cfg.EditWaits != nil {
				w.cfg.EditWaits(problem)
			}
		case now.Path == ".":
			w.log.Warn("cannot read the manifest folder; the current objects stay", "file", w.scanner.root, "reason", problem.Message)
		case now.State == apitypes.Stale:
			w.log.Warn("manifest is broken; its last good version stays current", "file", now.Path, "reason", problem.String())
		default:
			w.log.Warn("manifest refused", "file", now.Path, "reason", problem.String())
		}
	}
	if now.State == apitypes.Accepted && len(before.Errors) > 0 {
		w.log.Info("manifest accepted", "file", now.Path)
	}
	for _, warning := range now.Warnings {
		if now.State == apitypes.Accepted && (before.State != apitypes.Accepted || !slices.Contains(before.Warnings, warning)) {
			w.log.Warn("manifest warning", "file", now.Path, "reason", warning.String())
		}
	}
	for _, note := range now.Notes {
		if now.State == apitypes.Accepted && (before.State != apitypes.Accepted || !slices.Contains(before.Notes, note)) {
			w.log.Info("manifest note", "file", now.Path, "reason", note.String())
		}
	}
}
