package change

import (
	"io"

	"github.com/spf13/cobra"

	"podherd/cmd/podherd/internal/cli"
	"podherd/internal/escape"
)

// As with kubectl, 1 is for a difference.
const diffFailed = 2

func newDiffCommand() *cobra.Command {
	var in input
	cmd := &cobra.Command{
		Use:   "diff -f FILE|DIR|- | -k DIR",
		Short: "Show what apply would change",
		Long: `Show, as a unified diff of each object, what apply would change. A Secret's values are hidden.
The exit code is 0 if nothing differs, 1 if something does, and 2 after an error.`,
		Example: `  podherd diff -f shop.yaml
  helm template ./chart | podherd diff -f - -n shop --name shop.yaml`,
		Args: func(cmd *cobra.Command, args []string) error {
			return cli.WithExitCode(diffFailed, cobra.NoArgs(cmd, args))
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			differs, err := diff(cmd, &in)
			if err == nil && differs {
				return cli.ExitCode(1)
			}
			return cli.WithExitCode(diffFailed, err)
		},
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return cli.WithExitCode(diffFailed, cli.UsageError(cmd, err))
	})
	in.addFlags(cmd)
	return cmd
}

func diff(cmd *cobra.Command, in *input) (differs bool, err error) {
	drafts, err := in.drafts(cmd)
	if err != nil {
		return false, err
	}
	for i := range drafts {
		drafts[i].Diff = true
	}
	c := cli.Connect(cmd)
	reviews, err := c.Review(cmd.Context(), drafts)
	if err != nil {
		return false, err
	}
	if _, err := c.Plan(cmd.Context(), newReleases(reviews, true).outcome()); err != nil {
		return false, err
	}
	for _, r := range reviews {
		if r.Unrelated != "" {
			cmd.PrintErrln("warning: apply needs --force:", escape.Line(r.Unrelated))
		}
		if _, err := io.WriteString(cmd.OutOrStdout(), r.Diff); err != nil {
			return false, err
		}
		differs = differs || r.Changed
	}
	return differs, nil
}
