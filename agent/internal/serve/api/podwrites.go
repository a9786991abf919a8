package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/status/cache"
	"podherd/lifecycle"
)

const maxConditionText = 4096

// Pods serves pods, their deletion and their readiness gates.
type Pods struct {
	Store *cache.Store[*v1.Pod]
	// Submit hands a user's request to that incarnation of a pod, and returns the result.
	Submit func(context.Context, *v1.Pod, lifecycle.Fact) (*v1.Pod, error)
}

func (g Pods) register(r *router) {
	pods := podResource(g.Store)
	pods.remove = g.deletePod
	pods.register(r)
	const status = "/api/v1/namespaces/{namespace}/pods/{name}/status"
	r.mux.Handle(http.MethodPatch+" "+status, pods.serveWrite(g.patchPodStatus))
	r.advertise(v1.SchemeGroupVersion, metav1.APIResource{Name: "pods/status", Kind: "Pod", Namespaced: true, Verbs: []string{"get", "patch"}})
}

func (g Pods) submit(r *http.Request, pod *v1.Pod, fact lifecycle.Fact) (*v1.Pod, error) {
	result, err := g.Submit(r.Context(), pod, fact)
	if err != nil {
		return nil, err
	}
	if published, ok := g.Store.Get(pod.Namespace, pod.Name); ok && published.UID == pod.UID {
		result = published // this one has a resource version
	}
	return servedPod(result), nil
}

func (g Pods) deletePod(r *http.Request, pod *v1.Pod, body []byte) (*v1.Pod, error) {
	opts, err := deleteOptions(r, v1.Resource("pods"), pod, body)
	if err != nil || len(opts.DryRun) > 0 {
		return pod, err
	}
	return g.submit(r, pod, lifecycle.Removed{Why: "it was deleted", GraceSeconds: opts.GracePeriodSeconds})
}

func (g Pods) patchPodStatus(r *http.Request, pod *v1.Pod, body []byte) (*v1.Pod, error) {
	before, after, err := patched(r, pod, body)
	if err != nil {
		return nil, err
	}
	change, err := gateChange(before, after)
	if err != nil {
		return nil, err
	}
	if r.URL.Query().Has("dryRun") {
		return after, nil
	} else if len(change.Set)+len(change.Remove) == 0 {
		return pod, nil
	}
	return g.submit(r, pod, change)
}

// gateChange refuses every difference but those in the conditions of readiness
// gates. The agent's own may be left out, since a merge patch replaces the list.
func gateChange(before, after *v1.Pod) (change lifecycle.GatesChanged, err error) {
	forbid := func(why error) error { return apierrors.NewForbidden(v1.Resource("pods"), before.Name, why) }
	rest := *after
	if rest.Status.Conditions = before.Status.Conditions; !equality.Semantic.DeepEqual(rest.Status, before.Status) {
		return change, forbid(errors.New("of a pod's status, only the conditions of its readiness gates can be set"))
	} else if !equality.Semantic.DeepEqual(&rest, before) {
		return change, errContradictsFile
	}
	builtIn := []v1.PodConditionType{v1.PodReady, v1.ContainersReady, v1.PodInitialized, v1.PodScheduled, v1.PodReadyToStartContainers, v1.AllContainersRestarting}
	isGate := func(kind v1.PodConditionType) bool {
		return !slices.Contains(builtIn, kind) && slices.Contains(before.Spec.ReadinessGates, v1.PodReadinessGate{ConditionType: kind})
	}
	for _, c := range after.Status.Conditions {
		switch {
		case slices.ContainsFunc(before.Status.Conditions, func(old v1.PodCondition) bool { return equality.Semantic.DeepEqual(old, c) }):
		case !isGate(c.Type):
			return change, forbid(fmt.Errorf("%q is not a condition that its spec.readinessGates leave to you", c.Type))
		case c.Status != v1.ConditionTrue && c.Status != v1.ConditionFalse && c.Status != v1.ConditionUnknown:
			return change, badRequest("the status of %q must be True, False or Unknown, not %q", c.Type, c.Status)
		case len(c.Reason)+len(c.Message) > maxConditionText:
			return change, badRequest("the reason and message of %q are longer than %d bytes", c.Type, maxConditionText)
		default:
			change.Set = append(change.Set, c)
		}
	}
	for _, old := range before.Status.Conditions {
		if isGate(old.Type) && !slices.ContainsFunc(after.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == old.Type }) {
			change.Remove = append(change.Remove, old.Type)
		}
	}
	return change, nil
}
