package metrics

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/status/cache"
	"podherd/internal/apitypes"
)

// nodeTimeout bounds the wait for the Node's conditions. It leaves containerd its own timeout, so that its silence shows.
const nodeTimeout = 5 * time.Second

// State describes the node's objects, under the names and labels of kube-state-metrics, and the manifest files.
type State struct {
	Objects *cache.Objects
	Node    func(context.Context) *v1.Node
	Claims  func() []apitypes.Claim
	Files   func() []apitypes.ManifestFile
	// NextRun returns a CronJob's first scheduled time after a moment, or the zero time.
	NextRun func(spec *batchv1.CronJobSpec, after time.Time) time.Time
}

func (s State) sections() []section {
	return []section{s.addPods, s.addWorkloads, s.addJobs, s.addClaims, s.addNode, s.addFiles}
}

// subject writes the series of one thing, whose names share a prefix.
type subject struct {
	page           *exposition
	prefix, labels string
}

// object takes the name of the label that holds the object's name.
func (p *exposition) object(prefix, nameLabel string, o metav1.Object) subject {
	return subject{p, prefix, label("namespace", o.GetNamespace()) + label(nameLabel, o.GetName())}
}

func (s subject) with(name, value string) subject {
	s.labels += label(name, value)
	return s
}

func (s subject) gauge(name, help string, value float64) {
	s.page.family(s.prefix+name, "gauge", help).add(s.labels, value)
}

func (s subject) count(name, help string, value int32) { s.gauge(name, help, float64(value)) }

// time writes nothing for a time that is not set.
func (s subject) time(name, help string, at *metav1.Time) {
	if !at.IsZero() {
		s.gauge(name, help, float64(at.Unix()))
	}
}

// oneOf writes 1 for the present value of a label, and 0 for its others.
func (s subject) oneOf(name, help, labelName, present string, values ...string) {
	for _, value := range values {
		s.with(labelName, value).gauge(name, help, oneIf(value == present))
	}
}

func (s subject) condition(name, help, labelName string, status v1.ConditionStatus) {
	s.oneOf(name, help, labelName, strings.ToLower(string(status)), "true", "false", "unknown")
}

func (s subject) owner(o metav1.Object) {
	var kind, name, isController string
	if owner := metav1.GetControllerOfNoCopy(o); owner != nil {
		kind, name, isController = owner.Kind, owner.Name, "true"
	}
	s.with("owner_kind", kind).with("owner_name", name).with("owner_is_controller", isController).gauge("owner", "1, with the object that controls it, if any.", 1)
}

func (s subject) resources(name, help string, list v1.ResourceList) {
	for _, resource := range slices.Sorted(maps.Keys(list)) {
		amount := list[resource]
		unit, value := "integer", float64(amount.Value())
		if resource == v1.ResourceCPU {
			unit, value = "core", float64(amount.MilliValue())/1000
		} else if resource == v1.ResourceMemory || resource == v1.ResourceEphemeralStorage || strings.HasPrefix(string(resource), v1.ResourceHugePagesPrefix) {
			unit = "byte"
		}
		s.with("resource", strings.Map(underscoreForSign, string(resource))).with("unit", unit).gauge(name, help, value)
	}
}

func underscoreForSign(r rune) rune {
	if strings.ContainsRune("-./", r) {
		return '_'
	}
	return r
}

func (s State) addNode(ctx context.Context, p *exposition) error {
	ctx, cancel := context.WithTimeout(ctx, nodeTimeout)
	defer cancel()
	node := s.Node(ctx)
	of, info, address := subject{p, "kube_node_", label("node", node.Name)}, node.Status.NodeInfo, ""
	for _, a := range node.Status.Addresses {
		if a.Type == v1.NodeInternalIP {
			address = a.Address
		}
	}
	of.with("kernel_version", info.KernelVersion).with("os_image", info.OSImage).with("container_runtime_version", info.ContainerRuntimeVersion).
		with("kubelet_version", info.KubeletVersion).with("internal_ip", address).gauge("info", "1, with the node's versions and address.", 1)
	of.gauge("spec_unschedulable", "1 if the node is drained.", oneIf(node.Spec.Unschedulable))
	for _, c := range node.Status.Conditions {
		of.with("condition", string(c.Type)).condition("status_condition", "1 for each condition's status.", "status", c.Status)
	}
	of.resources("status_capacity", "What the machine has.", node.Status.Capacity)
	of.resources("status_allocatable", "What pods may request in all.", node.Status.Allocatable)
	return nil
}

func (s State) addClaims(_ context.Context, p *exposition) error {
	for _, entry := range s.Claims() { // which, unlike the served claim, knows of a missing folder
		claim, wanted := s.Objects.Claims.Get(entry.Namespace, entry.Name)
		if !wanted {
			continue
		}
		of := p.object("kube_persistentvolumeclaim_", "persistentvolumeclaim", claim)
		of.oneOf("status_phase", "1 for the claim's phase.", "phase", entry.Status, "Pending", "Bound", "Lost")
		if request, has := claim.Spec.Resources.Requests[v1.ResourceStorage]; has {
			of.gauge("resource_requests_storage_bytes", "The size that the claim asks for.", float64(request.Value()))
		}
		if entry.Status != string(v1.ClaimPending) {
			of.prefix = "podherd_claim_"
			of.gauge("reachable", "0 if the claim is lost, or its folder does not answer.", oneIf(reachable(entry)))
		}
	}
	return nil
}

func reachable(claim apitypes.Claim) bool {
	return claim.Status == string(v1.ClaimBound) && claim.Message == ""
}

// addFiles only counts the ignored files, of which a git checkout may have thousands.
func (s State) addFiles(_ context.Context, p *exposition) error {
	counts := map[apitypes.State]int32{}
	for _, file := range s.Files() {
		if counts[file.State]++; file.State == apitypes.Ignored {
			continue
		}
		of := subject{p, "podherd_manifest_file_", label("file", file.Path)}
		of.oneOf("state", "1 for the file's state.", "state", string(file.State), string(apitypes.Accepted), string(apitypes.Stale), string(apitypes.Refused))
		of.gauge("errors", "Errors that the file has.", float64(len(file.Errors)))
	}
	for _, state := range []apitypes.State{apitypes.Accepted, apitypes.Stale, apitypes.Refused, apitypes.Ignored} {
		subject{p, "podherd_manifest_", label("state", string(state))}.count("files", "Files in the manifest folder, by state.", counts[state])
	}
	return nil
}
