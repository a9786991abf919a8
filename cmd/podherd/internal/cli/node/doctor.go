package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"podherd/agent"
	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/doctor"
	"podherd/runtime"
)

func newDoctorCommand() *cobra.Command {
	var o agentOptions
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that this machine can run pods",
		Long: `Check that this machine can run pods, and say how to mend each finding. Changes nothing.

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
			findings := doctor.Examine(cmd.Context(), doctorConfig(cmd, &o.config))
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

func doctorConfig(cmd *cobra.Command, cfg *agent.Config) doctor.Config {
	containerd := cfg.Containerd
	if cfg.PrivateContainerd {
		containerd = filepath.Join(cfg.RunDir, "containerd", "containerd.sock")
	}
	return doctor.Config{
		ManifestDir:       cfg.ManifestDir,
		StateDir:          cfg.StateDir,
		LogDir:            cfg.LogDir,
		Socket:            cli.SocketPath(cmd, cfg.Socket), // as the user wrote it
		Containerd:        containerd,
		PrivateContainerd: cfg.PrivateContainerd,
		OCIRuntime:        cfg.OCIRuntime,
		CNIConfDir:        cfg.CNIConfDir,
		CNIBinDirs:        cfg.CNIBinDirs,
		PodSubnet:         cfg.PodSubnet,
		ServiceSubnet:     cfg.ServiceSubnet,
		Bridge:            cfg.Bridge,
		ContainerdVersion: runtime.ContainerdVersion,
	}
}
