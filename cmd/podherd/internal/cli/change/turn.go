package change

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/output"
	"podherd/internal/apitypes"
	"podherd/internal/escape"
)

// writer changes the manifest folder through the agent, which lets one client do so at a time.
type writer struct {
	cmd    *cobra.Command
	client *client.Client
	atomic bool
	turn   string // empty while it has none
	wrote  bool
	// lost ends the command's work if the agent has taken the turn away.
	lost         context.CancelCauseFunc
	stopRenewing func()
}

// withWriter calls change during a turn, or in a dry run without one. If atomic, an error or a signal undoes its writes.
func withWriter(cmd *cobra.Command, dryRun, atomic bool, change func(context.Context, *writer) error) error {
	w := &writer{cmd: cmd, client: cli.Connect(cmd), atomic: atomic}
	if dryRun {
		return change(cmd.Context(), w)
	}
	ctx, lost := context.WithCancelCause(cmd.Context())
	defer lost(nil)
	w.lost = lost
	if err := w.begin(ctx); err != nil {
		return err
	}
	ctx, release := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP) // so that the turn is ended
	defer release()
	err := change(ctx, w)
	undo := atomic && err != nil
	switch endErr := w.end(ctx, undo); {
	case err != nil && !w.wrote:
		return nothingChanged(err)
	case !atomic && err != nil:
		return err
	case atomic && endErr != nil && !isAnswer(endErr):
		return errors.Join(err, fmt.Errorf("%w\nThe agent puts the previous files back by itself, once it has not heard from this command for %s", endErr, apitypes.TurnLease))
	case undo && endErr != nil && !apierrors.IsGone(endErr):
		return fmt.Errorf("%w\nThe previous files could not be put back: %w", err, endErr)
	case undo:
		return fmt.Errorf("%w\nThe previous files are back in place", err)
	case atomic:
		return endErr
	}
	return nil // the agent keeps the writes of a turn that runs out
}

// isAnswer tells the agent's refusal from a broken connection.
func isAnswer(err error) bool {
	_, ok := errors.AsType[*apierrors.StatusError](err)
	return ok
}

func (w *writer) begin(ctx context.Context) error {
	waited := false
	err := poll(ctx, func(ctx context.Context) (_ bool, err error) {
		if w.turn, err = w.client.BeginTurn(ctx, w.atomic); err != nil || w.turn != "" {
			return err == nil || !waited || isAnswer(err), err
		}
		if !waited {
			w.cmd.PrintErrln("Waiting for another apply to end")
		}
		waited = true
		return false, nil
	})
	if err == nil {
		renewing, stop := context.WithCancel(context.WithoutCancel(ctx))
		stopped := make(chan struct{})
		go func(turn string) {
			defer close(stopped)
			w.renew(renewing, turn)
		}(w.turn)
		w.stopRenewing = func() { stop(); <-stopped }
	}
	return err
}

func (w *writer) renew(ctx context.Context, turn string) {
	for tick := time.Tick(apitypes.TurnLease / 5); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		// Any other error may be that of an agent that restarts, and then takes up the turn again.
		if err := w.client.RenewTurn(ctx, turn); apierrors.IsGone(err) && w.atomic {
			w.lost(err)
			return
		}
	}
}

// end does nothing without a turn.
func (w *writer) end(ctx context.Context, undo bool) error {
	if w.turn == "" {
		return nil
	}
	w.stopRenewing()
	turn := w.turn
	w.turn = ""
	ctx, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), apitypes.TurnLease, errors.New("the agent cannot be reached"))
	defer cancel()
	return poll(ctx, func(ctx context.Context) (bool, error) {
		warnings, err := w.client.EndTurn(ctx, turn, undo)
		for _, warning := range warnings {
			w.cmd.PrintErrln("warning:", escape.Line(warning))
		}
		return err == nil || isAnswer(err), err
	})
}

// write returns once the agent has acted on the files. Its waiter is for the changes that are awaited.
func (w *writer) write(ctx context.Context, commit apitypes.Commit, awaited func(apitypes.Change) bool) (*waiter, error) {
	files := asFiles(commit.Writes)
	changes, err := w.client.Plan(ctx, files)
	if err != nil {
		return nil, err
	}
	wait, err := newWaiter(w.cmd, w.client, files, slices.DeleteFunc(changes, func(c apitypes.Change) bool { return !awaited(c) }))
	if err != nil {
		return nil, err
	}
	err = w.client.Commit(context.WithoutCancel(ctx), w.turn, commit)
	if w.wrote = w.wrote || !isAnswer(err); err != nil { // with no answer, the agent may have done it
		return nil, err
	}
	return wait, wait.waitUntilLoaded(ctx)
}

// writeAndAwait also waits until the awaited have ended, or gone.
func (w *writer) writeAndAwait(ctx context.Context, commit apitypes.Commit, awaited func(apitypes.Change) bool) error {
	wait, err := w.write(ctx, commit, awaited)
	if err != nil || len(wait.targets) == 0 {
		return err
	}
	wait.brief = true
	return wait.waitUntilReady(ctx)
}

func stops(c apitypes.Change) bool { return c.Action == apitypes.Stop }

// asFiles is for a plan, to which a file that is removed is one without objects.
func asFiles(writes []apitypes.Write) (files []apitypes.File) {
	for _, w := range writes {
		if len(w.Data) == 0 {
			w.Data = []byte("#")
		}
		files = append(files, w.File)
	}
	return files
}

func showChanges(cmd *cobra.Command, changes []apitypes.Change) error {
	var table output.Table
	table.Add("ACTION", "OBJECT", "FILE")
	for _, change := range changes {
		table.Add(string(change.Action), change.Object, change.File)
		if change.Warning != "" {
			cmd.PrintErrln("warning:", escape.Line(change.File+": "+change.Warning))
		}
	}
	return table.Flush(cmd.OutOrStdout())
}
