package change

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"podherd/cmd/podherd/internal/cli"
	"podherd/internal/apitypes"
)

// applier puts files in place, for apply and for rollback.
type applier struct {
	wait, dryRun, atomic, force bool
	timeout                     time.Duration
	cause                       string // for the history
	noHooks                     bool
}

func newApplyCommand() *cobra.Command {
	var in input
	a := applier{cause: "apply"}
	cmd := &cobra.Command{
		Use:   "apply -f FILE|DIR|- | -k DIR",
		Short: "Check manifests, put them into the manifest folder, and wait for the result",
		Long: `Check manifests, show what will start, be replaced or stop, and have the agent put the
files into its manifest folder under their own names. Other files stay. Helm's install and
upgrade hooks run in their order.`,
		Example: `  sudo podherd apply -f shop.yaml --wait
  sudo podherd apply -f ./stack --atomic --timeout 2m
  sudo podherd apply -k overlays/production --name shop.yaml
  helm template ./chart | sudo podherd apply -f - -n shop --name shop.yaml --dry-run`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := a.checkFlags(cmd); err != nil {
				return err
			}
			drafts, err := in.drafts(cmd)
			if errors.Is(err, fs.ErrPermission) {
				return fmt.Errorf("%w\nRun this command with sudo", err)
			} else if err != nil {
				return err
			}
			return withWriter(cmd, a.dryRun, a.atomic, func(ctx context.Context, w *writer) error { return a.apply(ctx, w, drafts) })
		},
	}
	in.addFlags(cmd)
	a.addFlags(cmd)
	cmd.Flags().BoolVar(&a.force, "force", false, "replace a file of the same name even if it is another app's")
	return cmd
}

func (a *applier) addFlags(cmd *cobra.Command) {
	f := cmd.Flags()
	f.BoolVar(&a.wait, "wait", false, "wait until all is ready, and otherwise fail with the diagnosis")
	f.DurationVar(&a.timeout, "timeout", 5*time.Minute, "how long to wait; implies --wait")
	f.BoolVar(&a.atomic, "atomic", false, "put the previous files back if the result is not ready; implies --wait")
	f.BoolVar(&a.dryRun, "dry-run", false, "only show what would happen")
}

func (a *applier) checkFlags(cmd *cobra.Command) error {
	if a.wait = a.wait || a.atomic || cmd.Flags().Changed("timeout"); a.timeout <= 0 {
		return cli.UsageErrorf(cmd, "--timeout must be positive, not %s", a.timeout)
	}
	return nil
}

func (a *applier) apply(ctx context.Context, w *writer, drafts []apitypes.Draft) error {
	all, err := a.announce(ctx, w, drafts)
	if err != nil && a.dryRun {
		return nothingChanged(err)
	} else if err != nil || a.dryRun {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, a.timeout, fmt.Errorf("not ready within %s", a.timeout))
	defer cancel()
	if err := all.clearEarlierRuns(ctx, w); err != nil {
		return err
	}
	if err := all.runHooks(ctx, w, pre); err != nil {
		return fmt.Errorf("%w\nThe rest was not applied", err)
	}
	wait, err := w.write(ctx, all.commit(a.cause), func(c apitypes.Change) bool { return !all.isHook(c.Object) })
	hasPostHooks := len(all.due(post)) > 0
	if err != nil || !a.wait && !hasPostHooks {
		return err
	}
	if !a.atomic {
		_ = w.end(ctx, false) // the next apply may bring the fix that this one waits for; a turn that is not ended runs out
	}
	if err := wait.waitUntilReady(ctx); err != nil && hasPostHooks {
		return fmt.Errorf("%w\nThe post hooks have not run; apply again to run them", err)
	} else if err != nil || !hasPostHooks {
		return err
	}
	if !a.atomic {
		if err := w.begin(ctx); err != nil {
			return err
		}
	}
	return all.finish(ctx, w)
}

// announce shows what will happen, or fails if any of it would be refused.
func (a *applier) announce(ctx context.Context, w *writer, drafts []apitypes.Draft) (releases, error) {
	reviews, err := w.client.Review(ctx, drafts)
	if err != nil {
		return nil, err
	}
	var unrelated []string
	for _, r := range reviews {
		if r.Unrelated != "" && !a.force {
			unrelated = append(unrelated, r.Unrelated)
		}
	}
	if len(unrelated) > 0 {
		return nil, fmt.Errorf("%s\nTo keep both, apply this one under another name, with --name or in a subfolder. To replace the other, add --force", strings.Join(unrelated, "\n"))
	}
	all := newReleases(reviews, !a.noHooks)
	changes, err := w.client.Plan(ctx, all.outcome())
	if err != nil {
		return nil, err
	}
	changes = slices.DeleteFunc(changes, func(c apitypes.Change) bool { return all.isHook(c.Object) })
	return all, showChanges(w.cmd, slices.Concat(asChanges(all.due(pre)), changes, asChanges(all.due(post))))
}
