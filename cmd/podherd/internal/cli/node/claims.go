package node

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/output"
	"podherd/internal/escape"
)

func newClaimsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "claims",
		Short:   "Show where the data of PersistentVolumeClaims is, or delete it",
		Example: "  podherd claims ls\n  podherd claims rm -n shop database",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newClaimsListCommand(), newClaimsRemoveCommand())
	return cmd
}

func newClaimsListCommand() *cobra.Command {
	var o cli.OutputFlag
	cmd := &cobra.Command{
		Use:     "ls",
		Short:   "List the claims of all namespaces, also those whose manifest is gone",
		Example: "  podherd claims ls -o json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := o.Check(); err != nil {
				return cli.UsageError(cmd, err)
			}
			claims, err := cli.Connect(cmd).Claims(cmd.Context())
			switch {
			case err != nil:
				return err
			case o.IsDocument():
				return output.List(cmd.OutOrStdout(), o.Format, "podherd/v1", "ClaimList", claims)
			case len(claims) == 0:
				cmd.PrintErrln("No claims found.")
				return nil
			}
			var table output.Table
			table.Add("NAMESPACE", "NAME", "STATUS", "LOCATION", "PODS", "MESSAGE")
			for _, c := range claims {
				table.Add(c.Namespace, c.Name, c.Status, cmp.Or(c.Location, "<none>"), cmp.Or(strings.Join(c.Pods, ","), "<none>"), c.Message)
			}
			return table.Flush(cmd.OutOrStdout())
		},
	}
	o.Add(cmd, "json", "yaml")
	return cmd
}

func newClaimsRemoveCommand() *cobra.Command {
	var namespace string
	cmd := &cobra.Command{
		Use:   "rm NAME...",
		Short: "Delete the data of claims that no pod uses",
		Long: `Delete the folder of each claim, for good. A claim that is bound to a
PersistentVolume is only unbound from it, and the volume's data stays. A claim that a
pod refers to is refused.`,
		Example: "  podherd claims rm -n shop database",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, names []string) error {
			var failures []error
			for _, name := range names {
				was, err := cli.Connect(cmd).RemoveClaim(cmd.Context(), namespace, name)
				if err == nil && was.Volume != "" {
					_, err = fmt.Fprintf(cmd.OutOrStdout(), "claim %q released persistentvolume %q, whose data stays\n", name, was.Volume)
				} else if err == nil {
					_, err = fmt.Fprintf(cmd.OutOrStdout(), "claim %q deleted, with %s\n", name, escape.Line(was.Location))
				}
				failures = append(failures, err)
			}
			return errors.Join(failures...)
		},
	}
	cli.AddNamespaceFlag(cmd, &namespace)
	return cmd
}
