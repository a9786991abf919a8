// Package session has the commands that connect to one container's streams: logs,
// exec and debug. They block for as long as the stream lasts. Read pod.go first.
package session

import "github.com/spf13/cobra"

// Commands returns this package's commands.
func Commands() []*cobra.Command {
	return []*cobra.Command{
		newLogsCommand(), newExecCommand(), newDebugCommand(),
	}
}
