package inspect

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"

	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/kind"
	"podherd/cmd/podherd/internal/output"
	"podherd/internal/apitypes"
	"podherd/internal/sorting"
)

type topOptions struct {
	selection
	sortBy                string
	containers, noHeaders bool
}

func newTopCommand() *cobra.Command {
	var o topOptions
	cmd := &cobra.Command{
		Use:   "top [pod|node [NAME]]",
		Short: "Show the CPU and memory that pods, or the node, use",
		Long:  "Show the CPU that pods or the node use over the next second, and their memory. 1000m is one core.",
		Example: `  podherd top
  podherd top pods -A --containers --sort-by memory
  podherd top node`,
		ValidArgs: []string{kind.Pod.Plural, kind.Node.Singular},
		Args:      cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				args = []string{kind.Pod.Plural}
			}
			k, names, err := cli.ParseNames(args, kind.Set{kind.Pod, kind.Node})
			if err := cmp.Or(err, o.check(k, names)); err != nil {
				return cli.UsageError(cmd, err)
			}
			found, err := cli.Connect(cmd).Metrics(cmd.Context(), o.query(k), cmp.Or(names...))
			if err != nil {
				return err
			} else if len(found) == 0 {
				cmd.PrintErrf("No running %s found.\n", k.Plural)
				return nil
			}
			return o.table(found).Flush(cmd.OutOrStdout())
		},
	}
	o.addFlags(cmd)
	f := cmd.Flags()
	f.BoolVar(&o.containers, "containers", false, "give each container a row")
	f.StringVar(&o.sortBy, "sort-by", "", "put the largest first, by `resource`: cpu or memory")
	f.BoolVar(&o.noHeaders, "no-headers", false, "leave out the table's first line")
	return cmd
}

func (o *topOptions) check(k kind.Kind, names []string) error {
	switch {
	case len(names) > 1:
		return fmt.Errorf("name at most one %s", k.Singular)
	case len(names) == 1 && (o.allNamespaces || o.labels != ""):
		return errors.New("a name excludes -A and -l")
	case k != kind.Pod && (o.allNamespaces || o.containers):
		return errors.New("-A and --containers are for pods")
	case o.sortBy != "" && o.sortBy != "cpu" && o.sortBy != "memory":
		return fmt.Errorf("--sort-by must be cpu or memory, not %q", o.sortBy)
	}
	return nil
}

type usageRow struct {
	namespace, name, container string
	nanocores, bytes           int64
}

func (r *usageRow) add(usage v1.ResourceList) {
	r.nanocores += usage.Cpu().ScaledValue(-9)
	r.bytes += usage.Memory().Value()
}

func (o *topOptions) table(found []apitypes.Metrics) *output.Table {
	var rows []usageRow
	for _, u := range found {
		whole := usageRow{namespace: u.Namespace, name: u.Name}
		whole.add(u.Usage)
		for _, c := range u.Containers {
			whole.add(c.Usage)
			if o.containers {
				part := usageRow{namespace: u.Namespace, name: u.Name, container: c.Name}
				part.add(c.Usage)
				rows = append(rows, part)
			}
		}
		if !o.containers {
			rows = append(rows, whole)
		}
	}
	switch o.sortBy {
	case "cpu":
		sorting.Sort(rows, func(a, b usageRow) int { return cmp.Compare(b.nanocores, a.nanocores) })
	case "memory":
		sorting.Sort(rows, func(a, b usageRow) int { return cmp.Compare(b.bytes, a.bytes) })
	}
	table := new(output.Table)
	add := func(cells ...string) {
		if !o.containers {
			cells = slices.Delete(cells, 2, 3)
		}
		if !o.allNamespaces {
			cells = cells[1:]
		}
		table.Add(cells...)
	}
	if !o.noHeaders {
		add("NAMESPACE", "NAME", "CONTAINER", "CPU(cores)", "MEMORY(bytes)")
	}
	for _, r := range rows {
		add(r.namespace, r.name, r.container, fmt.Sprintf("%dm", (r.nanocores+999_999)/1_000_000), fmt.Sprintf("%dMi", r.bytes>>20))
	}
	return table
}
