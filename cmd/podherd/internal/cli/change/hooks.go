package change

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"podherd/internal/apitypes"
)

// Helm's delete policies. The third, before-hook-creation, always holds.
const (
	hookSucceeded = "hook-succeeded"
	hookFailed    = "hook-failed"
)

// clearEarlierRuns removes the Jobs and Pods that are to run again. That is final: an undo that put them back would run them.
func (all releases) clearEarlierRuns(ctx context.Context, w *writer) error {
	due, needed := slices.Concat(all.due(pre), all.due(post)), false
	for _, h := range due {
		needed = runsToEnd(h.Hook) && h.of.drop(h.Object) || h.of.Handover != nil || needed
	}
	if !needed {
		return nil
	}
	commit := all.hooksFiles()
	for _, r := range all {
		if r.Handover != nil {
			commit.Writes = slices.Insert(commit.Writes, 0, apitypes.Write{File: apitypes.File{Path: r.Path, Data: r.Handover}})
		}
	}
	commit.Final = true
	return w.writeAndAwait(ctx, commit, stops)
}

// runHooks runs those of one phase, one at a time, until one fails.
func (all releases) runHooks(ctx context.Context, w *writer, phase string) error {
	due := all.due(phase)
	if len(due) == 0 {
		return nil
	}
	var replaced []dueHook // what the running version may be using
	for _, h := range due {
		if i := indexOf(h.of.Started, h.Object); i >= 0 && phase == pre && !runsToEnd(h.Hook) {
			replaced = append(replaced, dueHook{Hook: h.of.Started[i], of: h.of})
		}
	}
	succeeded, err := all.startInOrder(ctx, w, due)
	if err != nil && w.atomic {
		return err // the undo removes them all
	}
	tidy := false
	for i, h := range due {
		if i < succeeded && slices.Contains(h.DeletePolicies, hookSucceeded) || i == succeeded && slices.Contains(h.DeletePolicies, hookFailed) {
			tidy = h.of.drop(h.Object) || tidy
		}
	}
	if err == nil && tidy {
		_, err = w.write(ctx, all.hooksFiles(), stops)
	} else if err != nil && (tidy || len(replaced) > 0) {
		for _, h := range replaced {
			h.of.start(h.Hook)
		}
		err = errors.Join(err, w.client.Commit(context.WithoutCancel(ctx), w.turn, all.hooksFiles()))
	}
	return err
}

func (all releases) startInOrder(ctx context.Context, w *writer, due []dueHook) (succeeded int, err error) {
	for i, h := range due {
		if err := all.run(ctx, w, h); err != nil {
			return i, fmt.Errorf("%s hook %s: %w", h.event, h.Object, err)
		}
	}
	return len(due), nil
}

func (all releases) run(ctx context.Context, w *writer, h dueHook) error {
	// Only a new Pod runs again. One may be left from the pre hooks, or from a file that was removed a moment ago.
	if strings.HasPrefix(h.Object, "pod/") {
		h.of.drop(h.Object)
		h.of.HasHooks = true
		if err := w.writeAndAwait(ctx, all.hooksFiles(), stops); err != nil {
			return err
		}
	}
	h.of.start(h.Hook)
	return w.writeAndAwait(ctx, all.hooksFiles(), func(c apitypes.Change) bool { return c.Object == h.Object && runsToEnd(h.Hook) })
}

// finish runs the post hooks. Others may have had a turn since the files were written, so it looks at those again.
func (all releases) finish(ctx context.Context, w *writer) error {
	var drafts []apitypes.Draft
	for _, r := range all {
		if r.Unfinished != "" {
			drafts = append(drafts, apitypes.Draft{File: r.File})
		}
	}
	reviews, err := w.client.Review(ctx, drafts)
	if err != nil {
		return err
	}
	for _, r := range reviews {
		if r.Changed || !r.Exists {
			return fmt.Errorf("%s has been changed meanwhile, so the post hooks of this version have not run", r.Path)
		}
	}
	all = newReleases(reviews, true)
	if err := all.runHooks(ctx, w, post); err != nil {
		return err
	}
	for _, r := range all {
		r.Unfinished = ""
	}
	_, err = w.write(ctx, all.hooksFiles(), stops)
	return err
}
