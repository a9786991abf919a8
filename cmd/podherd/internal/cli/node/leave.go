package node

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"podherd/agent"
	"podherd/internal/escape"
)

func newLeaveCommand() *cobra.Command {
	var t target
	cmd := &cobra.Command{
		Use:   "leave",
		Short: "Take this machine out of its cluster",
		Long: `Stop the cluster's pods on this machine, lowest priority first, each with its hooks
and grace period. Then erase their volumes and Secrets and the node's credentials,
and turn podherd's own Services on again. The pods of files keep running.

This works without the API server, and so ignores disruption budgets: run
"kubectl drain" first if they matter. Interrupting this command does not interrupt the leave.`,
		Example: "  kubectl drain shop-1 --ignore-daemonsets && sudo podherd leave && kubectl delete node shop-1",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := t.find(cmd); err != nil {
				return err
			}
			former, outcome, err := t.leave(cmd)
			if err != nil {
				return err
			}
			out := cmd.OutOrStdout()
			if former.Kubeconfig != "" {
				outcome += "\nThe kubeconfig " + escape.Line(former.Kubeconfig) + " is not podherd's, and is still there."
			}
			_, err = fmt.Fprintf(out, `This machine has left the cluster. %s

The cluster's admin still has to run:
  kubectl delete node %s
That removes the Node and its pods' records. The node's certificate cannot be revoked, so a copy of it works until it expires.

Add-ons such as kube-proxy leave their firewall rules behind, which can get in the way of podherd's Services. A reboot clears them.
`, outcome, escape.Line(cmp.Or(former.NodeName, "NAME")))
			return err
		},
	}
	t.addFlag(cmd)
	return cmd
}

func (t *target) leave(cmd *cobra.Command) (former agent.Link, outcome string, err error) {
	if t.running == nil && t.Kubeconfig != "" {
		return former, "", errors.New("the service's flags have --kubeconfig, so its agent would be a Node again at its next start; drop that flag first")
	} else if t.running == nil {
		former, err = agent.Leave(t.StateDir)
		return former, "Its credentials are erased.\nNo agent is running: the next one to start stops the cluster's pods, and erases their Secrets.", err
	}
	if former = t.Link; former.Server != "" {
		cmd.PrintErrln("Stopping the cluster's pods.")
	}
	if err = t.running.Leave(cmd.Context()); err == nil {
		err = t.await(cmd.Context(), func(now agent.Link) bool { return now.Server == "" })
	}
	return former, "The cluster's pods have stopped, their Secrets and the node's credentials are erased,\nand podherd's own Services are on again.", err
}
