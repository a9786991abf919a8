package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/desired"
	"podherd/internal/apitypes"
	"podherd/lifecycle"
	"podherd/lifecycle/podspec"
)

const (
	// tryTime is how long a new agent tries the API server before it starts pods from what is saved.
	tryTime = 10 * time.Second
	// headStart is how long after that a pod waits at most for those of higher priority.
	headStart = 10 * time.Second
)

// situation is what decides whether a pod may start under an agent that has had no list of its pods.
type situation struct {
	tried time.Duration
	// volumes are those of the pod's claims, by the claim's name, as far as they are known.
	volumes map[string]*v1.PersistentVolume
	// lacks names something that the pod needs and that is not known, and says why.
	lacks string
	// behind says that a pod of higher priority may start, and has not yet.
	behind bool
}

func mayStart(pod *v1.Pod, s situation) lifecycle.Held {
	if s.tried < tryTime {
		return lifecycle.Held{Message: fmt.Sprintf("trying the API server for %v, before starting from saved state", tryTime)}
	} else if why := whyWait(pod, s); why != "" {
		return lifecycle.Held{Reason: apitypes.ReasonWaitingForCluster, Message: "it waits for the API server, since " + why}
	} else if s.behind && s.tried < tryTime+headStart {
		return lifecycle.Held{Message: "pods of higher priority start first"}
	}
	return lifecycle.Held{}
}

func whyWait(pod *v1.Pod, s situation) string {
	const annotation = apitypes.StartOfflineAnnotation
	choice := pod.Annotations[annotation]
	if choice == "false" {
		return "its annotation " + annotation + ` is "false"`
	} else if risk := mayRunElsewhere(pod, s.volumes); risk != "" && choice != "true" {
		return risk + "; the annotation " + annotation + `: "true" lifts this wait`
	}
	return s.lacks
}

// mayRunElsewhere says why two of this pod could do harm. The cluster may have replaced it while the node was away.
func mayRunElsewhere(pod *v1.Pod, volumes map[string]*v1.PersistentVolume) string {
	pinned := false
	for _, volume := range pod.Spec.Volumes {
		var claimed *v1.PersistentVolume
		if volume.PersistentVolumeClaim != nil {
			claimed = volumes[volume.PersistentVolumeClaim.ClaimName]
		} else if volume.Ephemeral != nil {
			claimed = volumes[podspec.EphemeralClaim(pod, volume)]
		}
		if !isOfNode(volume.VolumeSource) || claimed != nil && claimed.Spec.Local == nil && claimed.Spec.HostPath == nil {
			return fmt.Sprintf("its volume %q is a network or CSI volume, which another node may have by now", volume.Name)
		}
		// A claim that is not known holds the pod for that reason. A successor gets an ephemeral volume of its own.
		pinned = pinned || volume.PersistentVolumeClaim != nil && (claimed == nil || claimed.Spec.NodeAffinity != nil)
	}
	switch owner := metav1.GetControllerOfNoCopy(pod); {
	case owner == nil:
	case owner.Kind == "Job":
		return "it is a Job's, whose work another pod may have done by now"
	case owner.Kind == "StatefulSet" && !pinned:
		return "it is a StatefulSet's with no volume that ties it to this node, so its successor may run elsewhere"
	}
	return ""
}

// isOfNode is also true of a claim, whatever its volume.
func isOfNode(s v1.VolumeSource) bool {
	s.EmptyDir, s.HostPath, s.Image, s.ConfigMap, s.Secret, s.DownwardAPI, s.Projected, s.PersistentVolumeClaim, s.Ephemeral = nil, nil, nil, nil, nil, nil, nil, nil, nil
	return s == v1.VolumeSource{}
}

// Rule holds the pods that must not start, or not yet, with no word from the API server. Once it has had that, an
// agent holds none: a pod that then loses its sandbox was not stopped by a reboot, on which others may rely.
func (o *Objects) Rule(pod *v1.Pod) lifecycle.Held {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.contact.listed {
		return lifecycle.Held{}
	}
	s := o.situationOf(pod)
	for _, other := range o.restored {
		s.behind = s.behind || priority(other) > priority(pod) && whyWait(other, o.situationOf(other)) == ""
	}
	return mayStart(pod, s)
}

func priority(pod *v1.Pod) int32 { return *cmp.Or(pod.Spec.Priority, new(int32)) }

// situationOf needs the lock. It passes over pull secrets, since the image is on the node.
func (o *Objects) situationOf(pod *v1.Pod) situation {
	s := situation{tried: time.Since(o.began), volumes: map[string]*v1.PersistentVolume{}}
	uses := podspec.Uses(&pod.Spec)
	for _, ref := range referencesOf(pod) {
		e := cmp.Or(o.pods[pod.UID][ref], &entry{})
		if volume, ok := e.object.(*v1.PersistentVolume); ok {
			s.volumes[ref.name] = volume
		}
		needed := ref.kind != kindSecret && ref.kind != kindConfigMap ||
			slices.ContainsFunc(uses, func(use podspec.Use) bool { return use.Kind == ref.kind && use.Name == ref.name })
		if what := fmt.Sprintf("%s %q", strings.ToLower(ref.kind), ref.name); needed && !e.known && s.lacks == "" {
			if ref.kind == kindToken {
				what = "a token"
			}
			s.lacks = fmt.Sprintf("it needs %s, and %v", what, cmp.Or(e.unsaved, errNoAnswer))
		}
	}
	if s.lacks == "" && !o.hasServices(pod.Namespace) {
		s.lacks = fmt.Sprintf("it needs %s, and %v", servicesItem.Name, cmp.Or(o.serviceState.unsaved, errNoAnswer))
	}
	return s
}

// noteStart needs the lock. It keeps the restored pods that are yet to start, and reports whether one has left them.
func (o *Objects) noteStart(observed desired.Observed) (left bool) {
	pod := observed.Pod
	started := slices.ContainsFunc(pod.Status.ContainerStatuses, func(c v1.ContainerStatus) bool { return c.State.Running != nil })
	if started && !observed.Stopping || desired.Finished(pod) || pod.DeletionTimestamp != nil || !desired.Admitted(pod) {
		left = o.restored[pod.UID] != nil
		delete(o.restored, pod.UID)
	} else if o.restoring || o.restored[pod.UID] != nil {
		o.restored[pod.UID] = pod
	}
	return left
}

// timeRule says when [Objects.Rule] changes by time alone.
func (o *Objects) timeRule() {
	for _, pause := range []time.Duration{tryTime, headStart} {
		if !sleep(o.ctx, pause) {
			return
		}
		o.cfg.RuleChanged()
	}
}

// badAnnotation returns "" unless the pod has the annotation with a value that means nothing.
func badAnnotation(pod *v1.Pod) string {
	if value, has := pod.Annotations[apitypes.StartOfflineAnnotation]; has && value != "true" && value != "false" {
		return fmt.Sprintf(`The annotation %s must be "true" or "false", not %q; it has no effect`, apitypes.StartOfflineAnnotation, value)
	}
	return ""
}
