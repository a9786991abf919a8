package inspect

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent"
	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/kind"
	"podherd/cmd/podherd/internal/why"
	"podherd/internal/apitypes"
	"podherd/internal/sorting"
)

// podsPerWorkload bounds the pods of one workload that are looked into: thousands may fail for one reason.
const podsPerWorkload = 3

// diagnoseNode explains all that is wrong on the node. Of the namespaced objects it takes those of one namespace, or with "" all.
func diagnoseNode(ctx context.Context, c *client.Client, namespace string) (why.Report, error) {
	nodes, err := client.List[v1.Node](ctx, c, client.Query{Kind: kind.Node})
	if err != nil {
		return why.Report{}, err
	} else if len(nodes) != 1 {
		return why.Report{}, fmt.Errorf("the agent lists %d nodes", len(nodes))
	}
	state := why.NodeState{Node: nodes[0]}
	var errs [7]error
	state.Link, errs[6] = checkLink(ctx, c)
	state.Events, errs[0] = client.List[v1.Event](ctx, c, client.Query{Kind: kind.Event, Fields: "involvedObject.kind=Node"})
	_, state.Files, errs[1] = c.Manifests(ctx)
	state.Claims, errs[3] = c.Claims(ctx)
	state.Pods, errs[4] = c.Pods(ctx, namespace)
	state.Services, errs[2] = diagnoseServices(ctx, c, namespace, state.Pods)
	if state.Loading = apierrors.IsServiceUnavailable(errs[2]); state.Loading {
		errs[2] = nil
	} else {
		var ingressErr error
		state.Objects, errs[5] = diagnoseObjects(ctx, c, namespace, state.Pods, state.Files)
		state.Ingresses, ingressErr = diagnoseIngresses(ctx, c, namespace)
		errs[5] = cmp.Or(errs[5], ingressErr)
	}
	state.Claims = slices.DeleteFunc(state.Claims, func(claim apitypes.Claim) bool { return namespace != "" && claim.Namespace != namespace })
	return why.Node(state, time.Now()), cmp.Or(errs[:]...)
}

// checkLink takes an agent of an earlier release for one that is no Node.
func checkLink(ctx context.Context, c *client.Client) (agent.Link, error) {
	link, err := c.Link(ctx, true)
	if apierrors.IsNotFound(err) {
		err = nil
	}
	return *link, err
}

// diagnoseObjects explains every workload, and each other pod that needs it.
func diagnoseObjects(ctx context.Context, c *client.Client, namespace string, pods []*v1.Pod, files []agent.ManifestFile) (all []why.Diagnosed, err error) {
	kills, err := client.List[v1.Event](ctx, c, client.Query{Kind: kind.Event, Namespace: namespace, Fields: "reason=" + why.ProcessOOMKilled})
	if err != nil {
		return nil, err
	}
	rest, lastRuns := slices.Clone(pods), map[types.UID]why.Object{}
	for _, k := range kind.Workloads {
		workloads, err := client.List[why.Object](ctx, c, client.Query{Kind: k, Namespace: namespace})
		if err != nil {
			return nil, err
		}
		for _, workload := range workloads {
			if owner := metav1.GetControllerOf(&workload); owner != nil { // a CronJob speaks for its Jobs
				if last := lastRuns[owner.UID].CreationTimestamp; hasFinished(workload) && !workload.CreationTimestamp.Before(&last) {
					lastRuns[owner.UID] = workload
				}
				continue
			}
			ref, d := cli.Ref{Kind: k, Namespace: workload.Namespace, Name: workload.Name}, why.Diagnosed{Namespace: workload.Namespace}
			rest = slices.DeleteFunc(rest, func(pod *v1.Pod) bool {
				owned := ref.Owns(pod)
				if owned {
					d.Pods = append(d.Pods, pod)
				}
				return owned
			})
			histories, err := troubledHistories(ctx, c, d.Pods, kills)
			if err != nil {
				return nil, err
			}
			d.Report = why.Workload(workload, nil, histories, files, time.Now())
			if job, ran := lastRuns[workload.UID]; ran { // a Job that failed may have no pod left to show it
				d.Parts = append(d.Parts, why.Workload(job, nil, nil, files, time.Now()))
			}
			all = append(all, d)
		}
	}
	for _, pod := range rest {
		histories, err := troubledHistories(ctx, c, []*v1.Pod{pod}, kills)
		if err != nil {
			return nil, err
		}
		for _, h := range histories {
			all = append(all, why.Diagnosed{Report: why.Pod(h, nil, time.Now()), Namespace: pod.Namespace, Pods: []*v1.Pod{pod}})
		}
	}
	return all, nil
}

// troubledHistories returns, oldest first, those of the newest pods that need a diagnosis or have one of the events.
// With any of them comes the newest pod of all, which says whether a CronJob has run well since.
func troubledHistories(ctx context.Context, c *client.Client, pods []*v1.Pod, events []v1.Event) (histories []agent.PodHistory, err error) {
	pods = sorting.Sorted(slices.Values(pods), func(a, b *v1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	chosen := slices.DeleteFunc(slices.Clone(pods), func(pod *v1.Pod) bool {
		return !why.NeedsDiagnosis(pod, time.Now()) && !slices.ContainsFunc(events, func(e v1.Event) bool { return e.InvolvedObject.UID == pod.UID })
	})
	if chosen = chosen[max(0, len(chosen)-podsPerWorkload):]; len(chosen) > 0 {
		chosen = slices.Compact(append(chosen, pods[len(pods)-1]))
	}
	for _, pod := range chosen {
		switch h, err := c.History(ctx, pod.Namespace, pod.Name, false); {
		case apierrors.IsNotFound(err): // it has gone since the listing
		case err != nil:
			return nil, err
		case !h.Gone:
			histories = append(histories, *h)
		}
	}
	return histories, nil
}

func hasFinished(job why.Object) bool {
	return slices.ContainsFunc(job.Status.Conditions, func(c metav1.Condition) bool { return c.Type == "Complete" || c.Type == "Failed" })
}
