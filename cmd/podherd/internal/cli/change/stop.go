package change

import (
	"fmt"

	"github.com/spf13/cobra"

	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/kind"
	"podherd/internal/escape"
)

// actionCommand completes a command whose name is an action that the agent takes on one pod or workload.
func actionCommand(cmd *cobra.Command, done string, known kind.Set) *cobra.Command {
	var namespace string
	cli.AddNamespaceFlag(cmd, &namespace)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ref, err := cli.ParseRef(namespace, args, kind.Kind{}, known) // the agent finds the kind of a lone name
		if err != nil {
			return cli.UsageError(cmd, err)
		}
		full, err := cli.Connect(cmd).Act(cmd.Context(), cmd.Name(), ref.Kind, namespace, ref.Name)
		if err != nil {
			return err
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), escape.Line(full), done)
		return err
	}
	return cmd
}

func newStopCommand() *cobra.Command {
	return actionCommand(&cobra.Command{
		Use:   "stop [TYPE/]NAME",
		Short: "Stop a pod or workload, and keep it stopped",
		Long: `Stop a pod, or all pods of a workload, in order, and wait until they have stopped.
They keep their volumes, and stay stopped through edits and reboots until "podherd start".`,
		Example: "  podherd stop statefulset/db && restore-the-database && podherd start statefulset/db",
	}, "stopped", kind.PodAndWorkloads)
}

func newStartCommand() *cobra.Command {
	return actionCommand(&cobra.Command{
		Use:     "start [TYPE/]NAME",
		Short:   `Start a pod or workload again after "podherd stop"`,
		Example: "  podherd start db",
	}, "started", kind.PodAndWorkloads)
}

func newRunCommand() *cobra.Command {
	return actionCommand(&cobra.Command{
		Use:   "run job/NAME|cronjob/NAME",
		Short: "Run a finished Job again, or a CronJob now",
		Long:  "Run a finished Job again, or a CronJob now, whatever its schedule and concurrency policy. Prints the Job's name.",
		Example: `  podherd run job/migrate
  podherd run cronjob/backup`,
	}, "started", kind.Set{kind.Job, kind.CronJob})
}
