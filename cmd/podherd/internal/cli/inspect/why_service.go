package inspect

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/kind"
	"podherd/cmd/podherd/internal/why"
	"podherd/internal/apitypes"
	"podherd/internal/servicespec"
)

// diagnoseService explains one Service and the pods that keep it from serving.
func diagnoseService(ctx context.Context, c *client.Client, ref cli.Ref) (why.Report, error) {
	service, err := cli.Get[v1.Service](ctx, c, ref)
	if err != nil {
		return why.Report{}, err
	}
	pods, err := c.Pods(ctx, "")
	if err != nil {
		return why.Report{}, err
	}
	state, err := serviceState(ctx, c, service, pods)
	if err != nil {
		return why.Report{}, err
	}
	if state.Source, err = sourceOf(ctx, c, kind.Service, service); err != nil {
		return why.Report{}, err
	}
	var parts []why.Report
	if len(state.Serving()) == 0 {
		histories, err := troubledHistories(ctx, c, state.Selected(), nil)
		if err != nil {
			return why.Report{}, err
		}
		for _, h := range histories {
			parts = append(parts, why.Pod(h, nil, time.Now()))
		}
	}
	return why.Service(state, parts, time.Now()), nil
}

// diagnoseServices explains the Services of one namespace, or with "" all.
func diagnoseServices(ctx context.Context, c *client.Client, namespace string, pods []*v1.Pod) (all []why.Diagnosed, err error) {
	services, err := client.List[*v1.Service](ctx, c, client.Query{Kind: kind.Service, Namespace: namespace})
	if err != nil {
		return nil, err
	}
	for _, service := range services {
		state, err := serviceState(ctx, c, service, pods)
		if err == nil && !why.WithoutPods(why.Service(state, nil, time.Now())).Well { // the agent parses a file for this
			state.Source, err = sourceOf(ctx, c, kind.Service, service)
		}
		if err != nil {
			return nil, err
		}
		all = append(all, why.Diagnosed{Report: why.Service(state, nil, time.Now()), Namespace: service.Namespace})
	}
	return all, nil
}

func sourceOf(ctx context.Context, c *client.Client, k kind.Kind, object metav1.Object) (apitypes.Source, error) {
	source, err := c.Source(ctx, k, object)
	if apierrors.IsNotFound(err) { // it has just gone
		return apitypes.Source{}, nil
	} else if err != nil {
		return apitypes.Source{}, err
	}
	return *source, nil
}

func serviceState(ctx context.Context, c *client.Client, service *v1.Service, pods []*v1.Pod) (state why.ServiceState, err error) {
	state = why.ServiceState{Service: service, Pods: pods, Listeners: map[string][]apitypes.Listener{}}
	if servicespec.HasSelector(&service.Spec) && len(state.Selected()) == 0 {
		state.Templates, err = podTemplates(ctx, c)
		return state, err
	}
	seen := map[string]int{} // by owner
	for _, pod := range state.Serving() {
		owner := "pod/" + pod.Name
		if controller := metav1.GetControllerOf(pod); controller != nil {
			owner = string(controller.UID)
		}
		// A runtime with a kernel of its own, such as gVisor or Kata, keeps its sockets out of sight.
		if seen[owner]++; seen[owner] > podsPerWorkload || pod.Spec.RuntimeClassName != nil {
			continue
		}
		if listeners, err := c.Listeners(ctx, pod); err == nil {
			state.Listeners[pod.Name] = listeners
		} else if !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) { // it has stopped since the listing
			return state, err
		}
	}
	return state, nil
}

// podTemplates returns the labels that each workload gives its pods.
func podTemplates(ctx context.Context, c *client.Client) (all []servicespec.Candidate, err error) {
	type spec struct{ Template metav1.PartialObjectMetadata }
	type workload struct {
		Metadata metav1.ObjectMeta
		Spec     struct {
			spec
			JobTemplate struct{ Spec spec }
		}
	}
	for _, k := range kind.Workloads {
		workloads, err := client.List[workload](ctx, c, client.Query{Kind: k})
		if err != nil {
			return nil, err
		}
		for _, w := range workloads {
			template := w.Spec.Template
			if k == kind.CronJob {
				template = w.Spec.JobTemplate.Spec.Template
			}
			all = append(all, servicespec.Candidate{Name: k.Singular + "/" + w.Metadata.Name, Namespace: w.Metadata.Namespace, Labels: template.Labels})
		}
	}
	return all, nil
}
