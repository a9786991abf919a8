package node

import (
	"fmt"

	"github.com/spf13/cobra"

	"podherd/cmd/podherd/internal/cli"
)

func newDrainCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "drain",
		Short: "Stop every pod in order, and keep them stopped",
		Long: `Stop every pod, lowest priority first, each with its hooks and grace period, and
wait until all have stopped. They stay stopped until "podherd uncordon" or a
reboot. Interrupting this command does not interrupt the drain.`,
		Example: "  podherd drain && tar -cf /backup/data.tar /srv/data; podherd uncordon",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := cli.Connect(cmd).Drain(cmd.Context()); err != nil {
				return err
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), `All pods have stopped. "podherd uncordon" or a reboot starts them again.`)
			return err
		},
	}
}

func newUncordonCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "uncordon",
		Short:   "Let pods start again after a drain",
		Example: "  podherd uncordon && podherd get pods -A -w",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := cli.Connect(cmd).Uncordon(cmd.Context()); err != nil {
				return err
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "Pods may start again.")
			return err
		},
	}
}
