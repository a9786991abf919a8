package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podherd/agent"
	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/describe"
)

var (
	services       = kind{"services", "service", "svc"}
	endpointSlices = kind{plural: "endpointslices", singular: "endpointslice"}
	endpoints      = kind{"endpoints", "endpoints", "ep"}
)

const nameServerCommand = "name-server"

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

func parseServiceSubnet(text string, cfg *agent.Config) (netip.Prefix, error) {
	subnet, err := netip.ParsePrefix(text)
	switch {
	case err != nil || !subnet.Addr().Is4() || !subnet.Addr().IsGlobalUnicast():
		return subnet, fmt.Errorf("--service-subnet must be an IPv4 subnet such as 10.96.0.0/16, not %q", text)
	case subnet.Bits() < 12 || subnet.Bits() > 27:
		return subnet, fmt.Errorf("--service-subnet must be from /12 to /27, not /%d", subnet.Bits())
	case subnet != subnet.Masked():
		return subnet, fmt.Errorf("--service-subnet %s has host bits set; did you mean %s?", subnet, subnet.Masked())
	case cfg.CNIConfDir == "" && subnet.Overlaps(cfg.PodSubnet):
		return subnet, fmt.Errorf("--service-subnet %s overlaps --pod-subnet %s", subnet, cfg.PodSubnet)
	}
	return subnet, nil
}

func describeRouting(cmd *cobra.Command, k kind, names []string, o *getOptions) error {
	ctx, agent, out := cmd.Context(), connect(cmd), cmd.OutOrStdout()
	query := client.Query{Resource: k.plural, Namespace: o.scope(), Labels: o.labels}
	var found []json.RawMessage
	var missing []error
	for _, name := range names {
		page, err := agent.Get(ctx, query, name)
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		found, missing = append(found, page.Items...), append(missing, err)
	}
	if len(names) == 0 {
		page, err := agent.List(ctx, query)
		if err != nil {
			return err
		}
		if found = page.Items; len(found) == 0 {
			cmd.PrintErrln(noneFound(o.scope()))
		}
	}
	for i, item := range found {
		if i > 0 {
			fmt.Fprint(out, "\n\n")
		}
		var err error
		if k == services {
			err = describeService(cmd, agent, item)
		} else {
			var slice discovery.EndpointSlice
			if err = json.Unmarshal(item, &slice); err == nil {
				err = describe.EndpointSlice(out, &slice)
			}
		}
		if err != nil {
			return err
		}
	}
	return errors.Join(missing...)
}

func describeService(cmd *cobra.Command, agent *client.Client, item json.RawMessage) error {
	var service v1.Service
	if err := json.Unmarshal(item, &service); err != nil {
		return err
	}
	page, err := agent.List(cmd.Context(), client.Query{Resource: endpointSlices.plural, Namespace: service.Namespace, Labels: discovery.LabelServiceName + "=" + service.Name})
	if err != nil {
		return err
	}
	slices := make([]discovery.EndpointSlice, len(page.Items))
	for i := range slices {
		if err := json.Unmarshal(page.Items[i], &slices[i]); err != nil {
			return err
		}
	}
	history, err := agent.Events(cmd.Context(), &service)
	if err != nil {
		return err
	}
	return describe.Service(cmd.OutOrStdout(), &service, slices, history, time.Now())
}
