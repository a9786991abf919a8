package main

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"podherd/cmd/podherd/internal/doctor"
	"podherd/runtime"
)

func newDoctorCommand() *cobra.Command {
	agent := newAgentCommand()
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
			return agent.PreRunE(cmd, nil) // what the agent would refuse is no sound set-up
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := doctorConfig(cmd)
			if err != nil {
				return misuse(cmd, "%w", err)
			}
			findings := doctor.Examine(cmd.Context(), cfg)
			if err := doctor.Print(cmd.OutOrStdout(), findings); err != nil {
				return err
			}
			if failed := doctor.Count(findings, doctor.Failure); failed > 0 {
				return fmt.Errorf("%d of %d checks failed", failed, len(findings))
			}
			return nil
		},
	}
	// All of them, so that any command line of the agent's can be checked as it stands.
	cmd.Flags().SortFlags = false
	cmd.Flags().AddFlagSet(agent.Flags())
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

func doctorConfig(cmd *cobra.Command) (doctor.Config, error) {
	text := func(flag string) string { return cmd.Flag(flag).Value.String() }
	subnet, errSubnet := parseSubnet(text("pod-subnet"))
	serviceSubnet, errServices := netip.ParsePrefix(text("service-subnet"))
	binDirs, errBinDirs := cmd.Flags().GetStringSlice("cni-bin-dir")
	private, errPrivate := cmd.Flags().GetBool("private-containerd")
	containerd := strings.TrimPrefix(text("containerd"), "unix://")
	if private {
		containerd = filepath.Join(text("run-dir"), "containerd", "containerd.sock")
	}
	return doctor.Config{
		ManifestDir:       text("manifests"),
		StateDir:          text("state-dir"),
		LogDir:            text("log-dir"),
		Socket:            socketPath(cmd, filepath.Join(text("run-dir"), socketName)),
		Containerd:        containerd,
		PrivateContainerd: private,
		OCIRuntime:        text("oci-runtime"),
		CNIConfDir:        text("cni-conf-dir"),
		CNIBinDirs:        binDirs,
		PodSubnet:         subnet,
		ServiceSubnet:     serviceSubnet,
		Bridge:            text("bridge"),
		ContainerdVersion: runtime.ContainerdVersion,
	}, errors.Join(errSubnet, errServices, errBinDirs, errPrivate)
}
