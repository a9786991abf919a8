// Package change has the commands that change what runs: apply, diff, rollback, delete,
// rollout, stop, start and run. They block on the agent, and most then wait for the result.
// Read apply.go first.
package change

import "github.com/spf13/cobra"

// Commands returns this package's commands.
func Commands() []*cobra.Command {
	return []*cobra.Command{
		newApplyCommand(), newDiffCommand(), newRollbackCommand(), newDeleteCommand(),
		newRolloutCommand(), newStopCommand(), newStartCommand(), newRunCommand(),
	}
}
