package main

import (
	"errors"
	"net/netip"

	"github.com/spf13/cobra"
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
			return connect(cmd).Kubeconfig(cmd.Context(), cmd.OutOrStdout())
		},
	}
}

// loopbackFlag takes an address on loopback, or "" for none.
type loopbackFlag struct{ address *netip.AddrPort }

func (l loopbackFlag) Type() string { return "address" }

func (l loopbackFlag) String() string {
	if !l.address.IsValid() {
		return ""
	}
	return l.address.String()
}

func (l loopbackFlag) Set(text string) error {
	address, err := netip.ParseAddrPort(text)
	if text != "" && (err != nil || !address.Addr().IsLoopback() || address.Addr().Zone() != "") {
		return errors.New(`it must be a loopback address and a port, such as 127.0.0.1:7443, or "" for none; from another machine, use an SSH tunnel`)
	}
	*l.address = address
	return nil
}
