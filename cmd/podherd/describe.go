package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/describe"
)

func newDescribeCommand() *cobra.Command {
	var o getOptions
	known := append([]kind{pods, services, endpointSlices}, podOwners...)
	cmd := &cobra.Command{
		Use:   "describe TYPE [NAME...]",
		Short: "Show an object in detail, with its events",
		Long:  "Show objects in detail, with their events. A pod that has gone lately can still be named.\nTYPE is one of:\n" + listKinds(known),
		Example: `  podherd describe pod web
  podherd describe pods -l app=shop`,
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
			if emptyWorkload(k) != nil {
				return describeWorkloads(cmd, k, names, &o)
			}
			if k == services || k == endpointSlices {
				return describeRouting(cmd, k, names, &o)
			}
			return describePods(cmd, names, &o)
		},
	}
	addNamespaceFlag(cmd, &o.namespace)
	cmd.Flags().BoolVarP(&o.everywhere, "all-namespaces", "A", false, "look in every namespace")
	cmd.Flags().StringVarP(&o.labels, "selector", "l", "", "label `selector`, as in app=web,tier!=test")
	return cmd
}

func describePods(cmd *cobra.Command, names []string, o *getOptions) error {
	agent := connect(cmd)
	var found []*v1.Pod
	var missing []error
	for _, name := range names {
		switch pod, err := findPod(cmd, agent, o.namespace, name); {
		case apierrors.IsNotFound(err):
			missing = append(missing, err)
		case err != nil:
			return err
		default:
			found = append(found, pod)
		}
	}
	if len(names) == 0 {
		var err error
		if found, err = agent.Pods(cmd.Context(), o.scope(), o.labels); err != nil {
			return err
		}
		if len(found) == 0 {
			cmd.PrintErrln(noneFound(o.scope()))
		}
	}
	for i, pod := range found {
		history, err := agent.Events(cmd.Context(), pod)
		if err != nil {
			return err
		}
		if i > 0 {
			fmt.Fprint(cmd.OutOrStdout(), "\n\n")
		}
		if err := describe.Pod(cmd.OutOrStdout(), pod, history, time.Now()); err != nil {
			return err
		}
	}
	return errors.Join(missing...)
}

// findPod falls back on a pod that has gone, and says so.
func findPod(cmd *cobra.Command, agent *client.Client, namespace, name string) (*v1.Pod, error) {
	pod, err := agent.Pod(cmd.Context(), namespace, name)
	if !apierrors.IsNotFound(err) {
		return pod, err
	}
	if pod, err = agent.DepartedPod(cmd.Context(), namespace, name); err == nil {
		cmd.PrintErrf("Pod %q has gone; this is what it left.\n", name)
	}
	return pod, err
}
