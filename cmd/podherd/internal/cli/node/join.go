package node

import (
	"fmt"

	"github.com/spf13/cobra"

	"podherd/agent"
)

func newJoinCommand() *cobra.Command {
	var request agent.JoinRequest
	var stateDir string
	cmd := &cobra.Command{
		Use:     "join ADDRESS --token TOKEN --discovery-token-ca-cert-hash HASH",
		Short:   "Make this machine a Node of a Kubernetes cluster",
		Long:    `Make this machine a Node of a cluster. The arguments are those that "kubeadm token create --print-join-command" prints.`,
		Example: "  sudo podherd join 192.0.2.10:6443 --token abcdef.0123456789abcdef --discovery-token-ca-cert-hash sha256:...",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			request.Address = args[0]
			if err := agent.Join(cmd.Context(), stateDir, request); err != nil {
				return err
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "This machine has joined the cluster.")
			return err
		},
	}
	f := cmd.Flags()
	f.StringVar(&request.Token, "token", "", "bootstrap `token`")
	f.StringSliceVar(&request.CAHashes, "discovery-token-ca-cert-hash", nil, "`hash` of the cluster's CA, as sha256:HEX")
	f.StringVar(&request.NodeName, "node-name", "", "`name` of this node (default the host name)")
	f.StringVar(&stateDir, "state-dir", agent.DefaultConfig().StateDir, "the agent's state `folder`")
	return cmd
}
