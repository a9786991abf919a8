package node

import (
	"github.com/spf13/cobra"

	"podherd/cmd/podherd/internal/cli"
)

func newKubeconfigCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "kubeconfig",
		Short: "Print the settings that let kubectl reach this node",
		Long: `Print a kubeconfig with a new client certificate. Whoever can read it can run
commands in every pod, so keep it as private as root's password.`,
		Example: `  (umask 077; sudo podherd kubeconfig > ~/podherd.kubeconfig)
  KUBECONFIG=~/podherd.kubeconfig kubectl get pods`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			text, err := cli.Connect(cmd).Kubeconfig(cmd.Context())
			if err == nil {
				_, err = cmd.OutOrStdout().Write(text)
			}
			return err
		},
	}
}
