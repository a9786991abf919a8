package main

import (
	"time"

	"github.com/spf13/cobra"

	"podherd/cmd/podherd/internal/timeline"
)

func newTimelineCommand() *cobra.Command {
	var namespace, format string
	var previous bool
	cmd := &cobra.Command{
		Use:   "timeline POD|TYPE/NAME",
		Short: "Show what happened to each container, to the millisecond",
		Long: `Show a lane for each container on one time axis, and then the same as a list:
pulls, starts, hooks, probe changes, signals, and exits with their causes.
A pod that has gone lately can still be named. A workload shows all its pods.`,
		Example: `  podherd timeline web
  podherd timeline web --previous
  podherd timeline deploy/shop -o svg > rollout.svg`,
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := parseSubject(namespace, args)
			switch {
			case err != nil:
				return misuse(cmd, "%w", err)
			case format != "" && format != "json" && format != "svg":
				return misuse(cmd, "--output must be json or svg, not %q", format)
			case previous && s.kind != pods:
				return misuse(cmd, "--previous is for a pod; a workload's timeline has its earlier pods already")
			}
			histories, err := historiesOf(cmd.Context(), connect(cmd), s, previous)
			if err != nil {
				return err
			}
			t := timeline.New(s.String(), histories, time.Now())
			switch format {
			case "json":
				return printDocument(cmd.OutOrStdout(), format, t)
			case "svg":
				return t.SVG(cmd.OutOrStdout())
			}
			return t.Text(cmd.OutOrStdout())
		},
	}
	addNamespaceFlag(cmd, &namespace)
	cmd.Flags().StringVarP(&format, "output", "o", "", "`format`: json or svg")
	cmd.Flags().BoolVarP(&previous, "previous", "p", false, "show the pod that went last under this name, as before an edit")
	return cmd
}
