// Package node has the commands that run and look after the node as a whole:
// agent, doctor, drain, uncordon, kubeconfig, claims, join and leave, and the hidden
// ones that the agent starts as helper processes. Read agent.go first.
package node

import (
	"github.com/spf13/cobra"

	"podherd/cmd/podherd/internal/cli"
)

// Commands returns this package's commands.
func Commands() []*cobra.Command {
	return []*cobra.Command{
		newDrainCommand(), newUncordonCommand(), newKubeconfigCommand(), newClaimsCommand(),
		cli.OnlyOnThisMachine(newAgentCommand()), cli.OnlyOnThisMachine(newDoctorCommand()),
		cli.OnlyOnThisMachine(newJoinCommand()), cli.OnlyOnThisMachine(newLeaveCommand()),
		newLogKeeperCommand(), newHoldPIDsCommand(), newNameServerCommand(),
	}
}
