package change

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/kind"
)

func newDeleteCommand() *cobra.Command {
	var namespace string
	var seconds int64
	var force, wait bool
	var files fileDeletion
	cmd := &cobra.Command{
		Use:   "delete pod|job NAME... | -f FILE|DIR|- | -k DIR",
		Short: "Replace a pod, end a Job, or remove what a manifest defines",
		Long: `Stop a pod in order and delete it, with its emptyDir volumes. A new pod takes its
place for as long as its manifest is there; to be rid of a pod, remove that.

Deleting a Job stops its pods. A CronJob then goes on with its schedule. A Job that is
in a manifest counts as failed, until "podherd run" or an edit runs it again.

With -f or -k, the objects that the input defines are taken out of the manifest folder.
The data of their claims stays, and "podherd rollback" brings them back.`,
		Example: `  podherd delete pod web
  podherd delete pod web --force
  podherd delete job backup-29539440
  podherd delete -f shop.yaml`,
		ValidArgs: []string{kind.Pod.Singular, kind.Job.Singular},
		Args:      cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(files.paths) > 0 || files.kustomize != "" {
				if len(args) > 0 || force || cmd.Flags().Changed("grace-period") {
					return cli.UsageErrorf(cmd, "-f and -k exclude names, --force and --grace-period")
				}
				files.namespace = namespace
				return files.run(cmd, wait)
			} else if files.dryRun || files.ignoreNotFound {
				return cli.UsageErrorf(cmd, "--dry-run and --ignore-not-found are for -f and -k")
			}
			k, names, err := cli.ParseNames(args, kind.Set{kind.Pod, kind.Job})
			var grace *int64
			switch given := cmd.Flags().Changed("grace-period"); {
			case err != nil:
				return cli.UsageError(cmd, err)
			case len(names) == 0:
				return cli.UsageErrorf(cmd, "say which %s to delete", k.Singular)
			case k == kind.Job && (force || given):
				return cli.UsageErrorf(cmd, "--force and --grace-period are for pods")
			case k == kind.Job:
				return deleteJobs(cmd, namespace, names, wait)
			case seconds < 0:
				return cli.UsageErrorf(cmd, "--grace-period must not be negative")
			case force && seconds > 0:
				return cli.UsageErrorf(cmd, "--force leaves no grace period, so it excludes --grace-period=%d", seconds)
			case force:
				grace = new(int64(0))
			case given:
				grace = new(max(seconds, 1)) // as in kubectl, none at all takes --force
			}
			return deletePods(cmd, namespace, names, grace, wait)
		},
	}
	cli.AddNamespaceFlag(cmd, &namespace)
	files.addFlags(cmd)
	cmd.Flags().Int64Var(&seconds, "grace-period", 0, "`seconds` to stop in, instead of the pod's own grace period")
	cmd.Flags().BoolVar(&force, "force", false, "skip the hooks, and send SIGKILL 2 s after the stop signal")
	cmd.Flags().BoolVar(&wait, "wait", true, "return only when the pods have gone")
	return cmd
}

func deletePods(cmd *cobra.Command, namespace string, names []string, grace *int64, wait bool) error {
	c := cli.Connect(cmd)
	var stopping []*v1.Pod
	var problems []error
	for _, name := range names {
		pod, err := c.DeletePod(cmd.Context(), namespace, name, grace)
		if err == nil {
			stopping = append(stopping, pod)
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "pod %q deleted\n", name)
		}
		problems = append(problems, err)
	}
	if wait {
		for _, pod := range stopping {
			problems = append(problems, waitUntilGone(cmd.Context(), c, pod))
		}
	}
	return errors.Join(problems...)
}

func deleteJobs(cmd *cobra.Command, namespace string, names []string, wait bool) error {
	c := cli.Connect(cmd)
	var deleted []metav1.Object
	var problems []error
	for _, name := range names {
		job, err := c.DeleteJob(cmd.Context(), namespace, name)
		if err == nil {
			deleted = append(deleted, job)
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "job %q deleted\n", name)
		}
		problems = append(problems, err)
	}
	if wait && len(deleted) > 0 {
		pods, err := c.Pods(cmd.Context(), namespace)
		problems = append(problems, err)
		for _, pod := range pods {
			if slices.ContainsFunc(deleted, func(job metav1.Object) bool { return metav1.IsControlledBy(pod, job) }) {
				problems = append(problems, waitUntilGone(cmd.Context(), c, pod))
			}
		}
	}
	return errors.Join(problems...)
}
