package kubelet

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/serve/api"
	"podherd/internal/apitypes"
	"podherd/lifecycle/podspec"
)

// Pods are the node's pods, and what the cluster calls them.
type Pods struct {
	All func() []*v1.Pod
	// InCluster returns a pod's name and UID in the cluster, which for a file's pod are its mirror's.
	InCluster func(*v1.Pod) (name string, uid types.UID)
}

// find goes only by the cluster's names. Otherwise a right to a pod of the cluster would reach a file's pod of the same name.
func (p Pods) find(r *http.Request) (*v1.Pod, error) {
	namespace, name, uid := r.PathValue("namespace"), r.PathValue("pod"), types.UID(r.PathValue("uid"))
	var found *v1.Pod
	for _, pod := range p.All() {
		if pod.Namespace != namespace {
			continue
		}
		itsName, itsUID := p.InCluster(pod)
		// If a pod of the cluster has the name that a mirror would have, there is no such mirror.
		if itsName == name && (uid == "" || uid == itsUID || uid == pod.UID) && (found == nil || pod.Name == name) {
			found = pod
		}
	}
	if found == nil {
		return nil, apitypes.NotFound(fmt.Sprintf("pod %q does not exist on this node", namespace+"/"+name))
	}
	if container := r.PathValue("container"); container != "" && podspec.Container(&found.Spec, container) == nil {
		return nil, apitypes.NotFound(fmt.Sprintf("container %q not found in pod %q", container, name))
	}
	return found, nil
}

func (cfg Config) servePods(w http.ResponseWriter, _ *http.Request) error {
	list := v1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}, Items: []v1.Pod{}}
	for _, pod := range cfg.Pods.All() {
		shown := *pod
		shown.Name, shown.UID = cfg.Pods.InCluster(pod)
		shown.ResourceVersion = "" // the node's own would pass for the cluster's
		shown.Annotations = annotationsOf(pod)
		list.Items = append(list.Items, shown)
	}
	return writeJSON(w, list)
}

// annotationsOf adds those by which monitoring agents tell a static pod from one of the API server.
func annotationsOf(pod *v1.Pod) map[string]string {
	all := map[string]string{}
	maps.Copy(all, pod.Annotations)
	const source = "kubernetes.io/config.source"
	if desired.OriginOf(pod) == desired.Cluster {
		delete(all, apitypes.SourceAnnotation)
		all[source] = "api"
	} else {
		all[source], all["kubernetes.io/config.hash"] = "file", string(pod.UID)
	}
	return all
}

func (cfg Config) serveLog(w http.ResponseWriter, r *http.Request) error {
	opts, err := api.LogOptions(r)
	if err != nil {
		return apitypes.Failure(http.StatusUnprocessableEntity, metav1.StatusReasonInvalid, err.Error())
	}
	pod, err := cfg.Pods.find(r)
	if err != nil {
		return err
	}
	opts.Container = r.PathValue("container")
	return cfg.Logs.Serve(w, r, pod, opts)
}

// sessionParameters gives the API's name for each parameter of a session on this port.
var sessionParameters = map[string]string{"input": "stdin", "output": "stdout", "error": "stderr", "tty": "tty", "command": "command", "port": "port"}

// session words a request as the API has it.
func (cfg Config) session(serve func(http.ResponseWriter, *http.Request, *v1.Pod) error) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		given, err := url.ParseQuery(r.URL.RawQuery)
		if err != nil {
			return apierrors.NewBadRequest("invalid query: " + err.Error())
		}
		pod, err := cfg.Pods.find(r)
		if err != nil {
			return err
		}
		query := url.Values{"container": {r.PathValue("container")}}
		for name, inAPI := range sessionParameters {
			query[inAPI] = given[name]
		}
		r = r.Clone(r.Context())
		r.URL.RawQuery = query.Encode()
		return serve(w, r, pod)
	}
}
