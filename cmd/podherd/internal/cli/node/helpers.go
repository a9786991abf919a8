package node

import (
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"podherd/agent"
	"podherd/cmd/podherd/internal/logline"
	"podherd/runtime"
)

// The agent starts its helper processes by running its own binary with these commands.
const (
	logKeeperCommand  = "log-keeper"
	holdPIDsCommand   = "hold-pids"
	nameServerCommand = "name-server"
)

func newLogKeeperCommand() *cobra.Command {
	return &cobra.Command{
		Use:    logKeeperCommand + " DIR",
		Short:  "Write the containers' logs (the agent starts this itself)",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			logger := slog.New(logline.New(os.Stderr, logline.StderrPrefix(), slog.LevelInfo))
			ctx, release := untilSignalled(cmd.Context(), logger)
			defer release()
			return runtime.KeepLogs(ctx, args[0], logger)
		},
	}
}

func newHoldPIDsCommand() *cobra.Command {
	return &cobra.Command{
		Use:    holdPIDsCommand,
		Short:  "Be PID 1 of a pod that shares its process namespace (the agent starts this itself)",
		Hidden: true,
		Args:   cobra.NoArgs,
		Run:    func(*cobra.Command, []string) { runtime.HoldPIDs() },
	}
}

func newNameServerCommand() *cobra.Command {
	return &cobra.Command{
		Use:    nameServerCommand + " DIR ADDRESS",
		Short:  "Answer the pods' DNS queries (the agent starts this itself)",
		Hidden: true,
		Args:   cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, release := untilSignalled(cmd.Context(), slog.New(slog.DiscardHandler))
			defer release()
			return agent.ServeNames(ctx, args[0], args[1])
		},
	}
}
