package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/output"
)

var (
	deployments  = kind{"deployments", "deployment", "deploy"}
	replicaSets  = kind{"replicasets", "replicaset", "rs"}
	statefulSets = kind{"statefulsets", "statefulset", "sts"}
	daemonSets   = kind{"daemonsets", "daemonset", "ds"}
	jobs         = kind{plural: "jobs", singular: "job"}
	cronJobs     = kind{"cronjobs", "cronjob", "cj"}

	// rollingKinds have rollouts; workloadKinds can be written in a file; podOwners can have pods.
	rollingKinds  = []kind{deployments, statefulSets, daemonSets}
	workloadKinds = []kind{deployments, statefulSets, daemonSets, jobs, cronJobs}
	podOwners     = append(slices.Clip(workloadKinds), replicaSets)
	// runningKinds are the objects of a file that run something.
	runningKinds = append([]kind{pods}, workloadKinds...)
)

// parseOne reads "TYPE/NAME" or "TYPE NAME". A lone NAME gives the zero kind.
func parseOne(args []string, known ...kind) (kind, string, error) {
	if len(args) == 1 && !strings.Contains(args[0], "/") {
		return kind{}, args[0], nil
	}
	k, names, err := parseTarget(args, known...)
	if err == nil && len(names) != 1 {
		err = errors.New("name exactly one object")
	}
	if err != nil {
		return k, "", err
	}
	return k, names[0], nil
}

// commanding completes a command that tells one pod or workload to do what the command is called.
func commanding(cmd *cobra.Command, done string, known ...kind) *cobra.Command {
	var namespace string
	addNamespaceFlag(cmd, &namespace)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		k, name, err := parseOne(args, known...)
		if err != nil {
			return misuse(cmd, "%w", err)
		}
		full, err := connect(cmd).Command(cmd.Context(), cmd.Name(), k.singular, namespace, name)
		if err != nil {
			return err
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), output.Escape(full), done)
		return err
	}
	return cmd
}

func newStopCommand() *cobra.Command {
	return commanding(&cobra.Command{
		Use:   "stop [TYPE/]NAME",
		Short: "Stop a pod or workload, and hold it down",
		Long: `Stop a pod, or all pods of a workload, in order, and wait until they have stopped.
They keep their volumes, and stay down through edits and reboots until "podherd start".`,
		Example: "  podherd stop statefulset/db && restore-the-database && podherd start statefulset/db",
	}, "stopped", runningKinds...)
}

func newStartCommand() *cobra.Command {
	return commanding(&cobra.Command{
		Use:     "start [TYPE/]NAME",
		Short:   `Let what "podherd stop" holds down run again`,
		Example: "  podherd start db",
	}, "started", runningKinds...)
}

func newRunCommand() *cobra.Command {
	return commanding(&cobra.Command{
		Use:   "run job/NAME|cronjob/NAME",
		Short: "Run a finished Job anew, or a CronJob now",
		Long:  "Run a finished Job anew, or a CronJob now, whatever its schedule and concurrency policy. Prints the Job's name.",
		Example: `  podherd run job/migrate
  podherd run cronjob/backup`,
	}, "started", jobs, cronJobs)
}

// podsOf returns the pods of a workload or ReplicaSet, which must exist.
func podsOf(ctx context.Context, agent *client.Client, k kind, namespace, name string) ([]*v1.Pod, error) {
	if _, err := agent.Get(ctx, client.Query{Resource: k.plural, Namespace: namespace}, name); err != nil {
		return nil, err
	}
	all, err := agent.Pods(ctx, namespace, "")
	return slices.DeleteFunc(all, func(pod *v1.Pod) bool { return !belongsTo(pod, k, name) }), err
}

func belongsTo(pod *v1.Pod, k kind, name string) bool {
	return slices.ContainsFunc(pod.OwnerReferences, func(owner metav1.OwnerReference) bool {
		return pod.Annotations["podherd/workload"] == k.singular+"/"+name || strings.ToLower(owner.Kind) == k.singular && owner.Name == name
	})
}

// choosePod returns a pod by its name or, given a workload, the pod that a person most likely means.
func choosePod(cmd *cobra.Command, agent *client.Client, k kind, namespace, name string) (*v1.Pod, error) {
	if k == pods || k == (kind{}) {
		return findPod(cmd, agent, namespace, name)
	}
	found, err := podsOf(cmd.Context(), agent, k, namespace, name)
	if err != nil {
		return nil, err
	} else if len(found) == 0 {
		return nil, fmt.Errorf("%s/%s %w", k.singular, name, errNoPods)
	}
	rank := func(pod *v1.Pod) []int64 {
		flag := map[bool]int64{true: 1}
		ready := slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.PodReady && c.Status == v1.ConditionTrue })
		return []int64{flag[pod.DeletionTimestamp == nil], flag[ready], flag[pod.Status.Phase != v1.PodPending], pod.CreationTimestamp.Unix()}
	}
	best := slices.MaxFunc(found, func(a, b *v1.Pod) int { return slices.Compare(rank(a), rank(b)) })
	if len(found) > 1 {
		cmd.PrintErrf("Found %d pods, using pod/%s\n", len(found), output.Escape(best.Name))
	}
	return best, nil
}

var errNoPods = errors.New("has no pods")

// chooseLoggedPod is choosePod, but falls back on the last to have gone, as when a Job's deadline has stopped it.
func chooseLoggedPod(cmd *cobra.Command, agent *client.Client, k kind, namespace, name string) (*v1.Pod, error) {
	pod, missing := choosePod(cmd, agent, k, namespace, name)
	if !errors.Is(missing, errNoPods) {
		return pod, missing
	}
	gone, err := agent.DepartedPods(cmd.Context(), namespace)
	if gone = slices.DeleteFunc(gone, func(pod *v1.Pod) bool { return !belongsTo(pod, k, name) }); len(gone) == 0 {
		return nil, errors.Join(missing, err)
	}
	last := slices.MaxFunc(gone, func(a, b *v1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	cmd.PrintErrf("Pod %q has gone; this is what it left.\n", last.Name)
	return last, nil
}
