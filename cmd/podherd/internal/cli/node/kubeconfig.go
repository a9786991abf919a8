package node

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/sshtunnel"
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
			c := cli.Connect(cmd)
			text, err := c.Kubeconfig(cmd.Context())
			if err == nil {
				_, err = cmd.OutOrStdout().Write(text)
			}
			if host, isRemote := c.Host(); err == nil && isRemote {
				noteForward(cmd, host, text)
			}
			return err
		},
	}
}

// noteForward says how to reach the server of a kubeconfig from another machine, if it listens on loopback there.
func noteForward(cmd *cobra.Command, host sshtunnel.Host, kubeconfig []byte) {
	var config struct {
		Clusters []struct{ Cluster struct{ Server string } }
	}
	if yaml.Unmarshal(kubeconfig, &config) != nil || len(config.Clusters) == 0 {
		return
	}
	server, err := netip.ParseAddrPort(strings.TrimPrefix(config.Clusters[0].Cluster.Server, "https://"))
	if err == nil && server.Addr().IsLoopback() {
		cmd.PrintErrf("note: its server is %s on %s. To use it here, keep this running: %s\n", server, host, host.Command("-N", "-L", fmt.Sprintf("%d:%s", server.Port(), server)))
	}
}
