// Package inspect has the commands that only read: get, describe, top, timeline,
// why and validate. All but validate block on the agent. Read get.go first.
package inspect

import "github.com/spf13/cobra"

// Commands returns this package's commands.
func Commands() []*cobra.Command {
	return []*cobra.Command{
		newGetCommand(), newDescribeCommand(), newTopCommand(), newTimelineCommand(), newWhyCommand(), newValidateCommand(),
	}
}
