package node

import (
	"log/slog"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"podherd/agent"
	"podherd/cmd/podherd/internal/cli"
)

// gcPercent trades processor time for memory: the heap is small, so a collection is short.
const gcPercent = 15

func newAgentCommand() *cobra.Command {
	var o agentOptions
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Run the pods in the manifest folder",
		Long: `Run the pods in the manifest folder, and follow every change to it. Needs root.

SIGTERM or Ctrl-C ends the agent and leaves the pods running, unless
--drain-on-exit is given. The socket defaults to ` + cli.SocketName + ` in the run folder.`,
		Example: `  sudo podherd agent
  sudo podherd agent --manifests ./pods --private-containerd --drain-on-exit`,
		Args:    cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) error { return o.complete(cmd) },
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg := o.config
			cfg.KeeperCommand = []string{"/proc/self/exe", logKeeperCommand}
			cfg.HolderArgs = []string{holdPIDsCommand}
			cfg.NameServerArgs = []string{nameServerCommand}
			ctx, release := untilSignalled(cmd.Context(), cfg.Logger)
			defer release()
			if os.Getenv("GOGC") == "" {
				debug.SetGCPercent(gcPercent)
			}
			avoidOOMKiller(cfg.Logger)
			klog.SetSlogLogger(slog.New(libraryLog{cfg.Logger.Handler()}))
			return agent.Run(ctx, cfg)
		},
	}
	o.addFlags(cmd)
	return cmd
}
