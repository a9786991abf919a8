package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/sshtunnel"
)

// HostEnv stands in for --host.
const HostEnv = "PODHERD_HOST"

// AddHostFlag gives --host to root and every command below it.
func AddHostFlag(root *cobra.Command) {
	root.PersistentFlags().String("host", "", "`address` of the agent's machine, as ssh://[USER@]HOST[:PORT] (default $"+HostEnv+", or this machine)")
}

// chosenHost returns the machine that the user named, and the flag or variable that does so. That is empty for this machine.
func chosenHost(cmd *cobra.Command) (host sshtunnel.Host, namedBy string, err error) {
	address := os.Getenv(HostEnv)
	if flag := cmd.Flag("host"); flag != nil && flag.Changed { // also if it is empty, as from a script's unset variable
		address, namedBy = flag.Value.String(), "--host"
	} else if address != "" {
		namedBy = HostEnv
	} else {
		return host, "", nil
	}
	if host, err = sshtunnel.ParseHost(address); err != nil {
		err = fmt.Errorf("%s must be ssh://[USER@]HOST[:PORT]: %w", namedBy, err)
	}
	return host, namedBy, err
}

// OnlyOnThisMachine makes a command that reads or changes the machine itself refuse --host.
func OnlyOnThisMachine(cmd *cobra.Command) *cobra.Command {
	cmd.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		host, namedBy, err := chosenHost(cmd)
		if err != nil || namedBy == "" {
			return err
		}
		return fmt.Errorf("%q works only on the machine that it runs on, and %s names %s\nRun it there, as in \"%s sudo %s\", or here without %[2]s",
			cmd.CommandPath(), namedBy, host, host.Command("-t"), cmd.CommandPath())
	}
	return cmd
}

// remote is what all clients of one command share, so that it logs in once.
type remote struct {
	tunnel *sshtunnel.Tunnel
	client *client.Client
}

type remoteKey struct{}

func withRemote(ctx context.Context) (_ context.Context, disconnect func()) {
	r := new(remote)
	return context.WithValue(ctx, remoteKey{}, r), func() {
		if r.tunnel != nil {
			r.tunnel.Close()
		}
	}
}

// connect is [Connect]. Unless it is interactive, ssh says and asks nothing.
func connect(cmd *cobra.Command, interactive bool) *client.Client {
	socket := SocketPath(cmd, defaultSocket)
	host, namedBy, err := chosenHost(cmd)
	if err != nil {
		return client.Failing(err)
	} else if namedBy == "" {
		return client.New(socket)
	}
	r := cmd.Context().Value(remoteKey{}).(*remote)
	if r.tunnel == nil {
		r.tunnel = &sshtunnel.Tunnel{Host: host, Socket: socket}
		if interactive {
			r.tunnel.Stderr = cmd.ErrOrStderr()
		}
		r.client = client.NewRemote(r.tunnel)
	}
	return r.client
}
