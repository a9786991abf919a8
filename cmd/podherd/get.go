package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"

	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/output"
)

type getOptions struct {
	namespace, labels, fields, format string
	everywhere, watch, noHeaders      bool
}

func newGetCommand() *cobra.Command {
	var o getOptions
	known := []kind{pods, events, manifests, configMaps, volumeClaims, volumes}
	known = append(known, podOwners...)
	known = append(known, services, endpointSlices, endpoints)
	cmd := &cobra.Command{
		Use:   "get TYPE [NAME...]",
		Short: "List pods, workloads, Services, events and more, or the verdict on each manifest",
		Long:  "List objects, or the verdict on each manifest. TYPE is one of:\n" + listKinds(known),
		Example: `  podherd get pods -A -o wide
  podherd get pod/web -o yaml
  podherd get events -w --field-selector involvedObject.name=web
  podherd get manifests`,
		ValidArgs: plurals(known),
		Args:      cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			k, names, err := parseTarget(args, known...)
			if err == nil {
				err = o.check(k, names)
			}
			if err != nil {
				return misuse(cmd, "%w", err)
			}
			if k == manifests {
				return getManifests(cmd, names, &o)
			}
			return getObjects(cmd, k, names, &o)
		},
	}
	addNamespaceFlag(cmd, &o.namespace)
	f := cmd.Flags()
	f.BoolVarP(&o.everywhere, "all-namespaces", "A", false, "look in every namespace")
	f.StringVarP(&o.labels, "selector", "l", "", "label `selector`, as in app=web,tier!=test")
	f.StringVar(&o.fields, "field-selector", "", "field `selector`, as in status.phase=Running")
	f.BoolVarP(&o.watch, "watch", "w", false, "after listing, print each change")
	f.StringVarP(&o.format, "output", "o", "", "`format`: wide, json, yaml or name")
	f.BoolVar(&o.noHeaders, "no-headers", false, "leave out the table's first line")
	return cmd
}

func (o *getOptions) check(k kind, names []string) error {
	selecting := o.labels != "" || o.fields != ""
	switch {
	case !slices.Contains([]string{"", "wide", "json", "yaml", "name"}, o.format):
		return fmt.Errorf("--output must be wide, json, yaml or name, not %q", o.format)
	case o.namespace == "":
		return errors.New("--namespace must not be empty; -A looks in all")
	case k == manifests && (selecting || o.watch || o.namespace != "default"):
		return errors.New("manifests are files: they have no namespace, labels or fields, and cannot be watched")
	case len(names) > 0 && selecting:
		return errors.New("give names or a selector, not both")
	case len(names) > 0 && o.everywhere && k != manifests:
		return errors.New("a name needs a namespace: use -n instead of -A")
	case len(names) > 1 && o.watch:
		return errors.New("--watch takes at most one name; use a selector for more")
	}
	return nil
}

// scope is the namespace to list, or "" for all.
func (o *getOptions) scope() string {
	if o.everywhere {
		return ""
	}
	return o.namespace
}

func getObjects(cmd *cobra.Command, k kind, names []string, o *getOptions) error {
	ctx, agent := cmd.Context(), connect(cmd)
	query := client.Query{
		Resource: k.plural, Namespace: o.scope(), Labels: o.labels, Fields: o.fields,
		Table: o.format == "" || o.format == "wide",
	}
	if k == volumes {
		query.Namespace, query.NodeWide, o.everywhere = "", true, false
	}
	out := &printer{kind: k, options: o, w: cmd.OutOrStdout(), single: len(names) == 1 || o.watch}

	if len(names) > 0 && !o.watch {
		var found client.Page
		var missing []error
		for _, name := range names {
			page, err := agent.Get(ctx, query, name)
			if apierrors.IsNotFound(err) {
				missing = append(missing, err)
				continue
			} else if err != nil {
				return err
			}
			found.Columns, found.Rows, found.Items = page.Columns, append(found.Rows, page.Rows...), append(found.Items, page.Items...)
		}
		return errors.Join(append(missing, out.print(found))...)
	}

	if len(names) == 1 {
		query.Fields = fields.OneTermEqualSelector("metadata.name", names[0]).String()
	}
	page, err := agent.List(ctx, query)
	if err != nil {
		return err
	}
	if query.Table && len(page.Rows) == 0 && !o.watch {
		cmd.PrintErrln(noneFound(query.Namespace))
	}
	if err := out.print(page); err != nil || !o.watch {
		return err
	}
	return follow(ctx, agent, query, page.Metadata.ResourceVersion, out)
}

func noneFound(namespace string) string {
	if namespace == "" {
		return "No resources found."
	}
	return fmt.Sprintf("No resources found in %s namespace.", output.Escape(namespace))
}

// follow prints changes until the agent ends. If some were missed, it starts
// again from the present state of everything.
func follow(ctx context.Context, agent *client.Client, query client.Query, version string, out *printer) error {
	for {
		err := agent.Watch(ctx, query, version, func(change watch.EventType, page client.Page) error {
			if change == watch.Deleted && out.kind == events {
				return nil // an old event making room is not news
			}
			return out.print(page)
		})
		if !apierrors.IsResourceExpired(err) {
			return err
		}
		version = ""
	}
}
