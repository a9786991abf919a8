package inspect

import (
	"cmp"
	"errors"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"

	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/kind"
)

type getOptions struct {
	selection
	cli.OutputFlag
	watch, noHeaders bool
}

func newGetCommand() *cobra.Command {
	var o getOptions
	known := slices.Concat(
		kind.Set{kind.Pod, kind.Event, kind.Manifest, kind.ConfigMap, kind.PersistentVolumeClaim, kind.PersistentVolume},
		kind.PodOwners,
		kind.Set{kind.Service, kind.EndpointSlice, kind.Endpoints, kind.Ingress, kind.IngressClass, kind.Secret, kind.Namespace, kind.Node},
		kind.Access,
	)
	cmd := &cobra.Command{
		Use:   "get TYPE [NAME...]",
		Short: "List pods, workloads, Services, events and more, or the state of each manifest",
		Long:  "List objects, or the state of each manifest. TYPE is one of:\n" + known.Help(),
		Example: `  podherd get pods -A -o wide
  podherd get pod/web -o yaml
  podherd get events -w --field-selector involvedObject.name=web
  podherd get manifests`,
		ValidArgs: known.Plurals(),
		Args:      cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			k, names, err := o.parse(args, known)
			if err != nil {
				return cli.UsageError(cmd, err)
			}
			if k == kind.Manifest {
				return getManifests(cmd, names, &o)
			}
			return getObjects(cmd, k, names, &o)
		},
	}
	o.addFlags(cmd)
	o.Add(cmd, "wide", "json", "yaml", "name")
	f := cmd.Flags()
	f.StringVar(&o.fields, "field-selector", "", "field `selector`, as in status.phase=Running")
	f.BoolVarP(&o.watch, "watch", "w", false, "after listing, print each change")
	f.BoolVar(&o.noHeaders, "no-headers", false, "leave out the table's first line")
	return cmd
}

// parse reads and checks the command line of get or describe.
func (o *getOptions) parse(args []string, known kind.Set) (kind.Kind, []string, error) {
	k, names, err := cli.ParseNames(args, known)
	return k, names, cmp.Or(err, o.Check(), o.checkSelection(k, names))
}

func (o *getOptions) checkSelection(k kind.Kind, names []string) error {
	selecting := o.labels != "" || o.fields != ""
	switch {
	case o.namespace == "":
		return errors.New("--namespace must not be empty; -A looks in all")
	case k == kind.Manifest && (selecting || o.watch || o.namespace != "default"):
		return errors.New("manifests are files: they have no namespace, labels or fields, and cannot be watched")
	case len(names) > 0 && selecting:
		return errors.New("give names or a selector, not both")
	case len(names) > 0 && o.allNamespaces && k != kind.Manifest:
		return errors.New("a name needs a namespace: use -n instead of -A")
	case len(names) > 1 && o.watch:
		return errors.New("--watch takes at most one name; use a selector for more")
	}
	return nil
}

// noteCutOff says so if the cluster may no longer want these pods.
func noteCutOff(cmd *cobra.Command, c *client.Client) {
	if link, err := c.Link(cmd.Context(), false); err == nil && !link.CutOffSince.IsZero() {
		cmd.PrintErrln(`Warning: the node is cut off from its cluster, which may have deleted or replaced these pods; see "podherd why".`)
	}
}

func getObjects(cmd *cobra.Command, k kind.Kind, names []string, o *getOptions) error {
	ctx, c, query := cmd.Context(), cli.Connect(cmd), o.query(k)
	query.Table = o.Format == "" || o.Format == "wide"
	out := &printer{kind: k, options: o, w: cmd.OutOrStdout(), single: len(names) == 1 || o.watch}

	if len(names) > 0 && !o.watch {
		pages, notFound, err := getEach(names, func(name string) (client.Page, error) { return c.GetPage(ctx, query, name) })
		if err != nil {
			return err
		}
		var all client.Page
		for _, page := range pages {
			all.Columns, all.Rows, all.Items = page.Columns, append(all.Rows, page.Rows...), append(all.Items, page.Items...)
		}
		return errors.Join(notFound, out.print(all))
	}

	if len(names) == 1 {
		query.Fields = fields.OneTermEqualSelector("metadata.name", names[0]).String()
	}
	page, err := c.ListPage(ctx, query)
	if err != nil {
		return err
	}
	if query.Table && len(page.Rows) == 0 && !o.watch {
		cmd.PrintErrln(noneFound(query.Namespace))
	}
	if query.Table && k == kind.Pod && len(page.Rows) > 0 {
		noteCutOff(cmd, c)
	}
	if err := out.print(page); err != nil || !o.watch {
		return err
	}
	return c.Watch(ctx, query, page.Metadata.ResourceVersion, func(change watch.EventType, page client.Page) error {
		if change == watch.Deleted && k == kind.Event {
			return nil // old events are dropped to make room, which says nothing about their object
		}
		return out.print(page)
	})
}
