package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/doctor"
)

func newDoctorCommand() *cobra.Command {
	var o agentOptions
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that this machine can run pods",
		Long: `Check that this machine can run pods, and say how to fix each finding.
It tests the pods' network with packets that stay on this machine, and leaves nothing changed.

It takes the agent's flags. Given none, it uses those in ` + doctor.ServiceDefaults + `.
The exit code is 1 only if a finding keeps pods from running.`,
		Example: `  sudo podherd doctor
  sudo podherd doctor --manifests ./pods --private-containerd`,
		Args: cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().NFlag() == 0 {
				if err := useServiceFlags(cmd); err != nil {
					return err
				}
			}
			return o.complete(cmd)
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			o.config.Socket = cli.SocketPath(cmd, o.config.Socket) // findings name it as the user wrote it
			findings := doctor.Examine(cmd.Context(), o.config)
			if err := doctor.Print(cmd.OutOrStdout(), findings); err != nil {
				return err
			}
			if failed := doctor.Count(findings, doctor.Failure); failed > 0 {
				return fmt.Errorf("%d of %d checks failed", failed, len(findings))
			}
			return nil
		},
	}
	o.addFlags(cmd) // all of them, so that any command line of the agent's can be checked as it stands
	return cmd
}

func useServiceFlags(cmd *cobra.Command) error {
	defaults, err := os.ReadFile(doctor.ServiceDefaults)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	flags := doctor.ServiceFlags(string(defaults))
	if len(flags) == 0 {
		return nil
	}
	if err := cmd.Flags().Parse(flags); err != nil {
		return fmt.Errorf("%s: %w", doctor.ServiceDefaults, err)
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "Using the flags in %s\n", doctor.ServiceDefaults)
	return err
}
