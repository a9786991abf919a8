package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// attachAnnotation leaves the attaching of volumes to the controller manager.
const attachAnnotation = "volumes.kubernetes.io/controller-managed-attach-detach"

// register creates the Node, or gives one that exists the labels that it lacks.
func (n *Node) register(ctx context.Context, self *v1.Node) error {
	labels, refused := splitLabels(self.Labels)
	meta := metav1.ObjectMeta{Name: self.Name, Labels: labels, Annotations: map[string]string{attachAnnotation: "true"}}
	nodes, remote := n.cfg.Client.Nodes(), n.Current()
	if remote == nil || n.absent.Load() {
		status, _ := nodeStatusFor(self, &v1.Node{}, time.Now())
		created, err := nodes.Create(ctx, &v1.Node{ObjectMeta: meta, Spec: v1.NodeSpec{Taints: self.Spec.Taints, ProviderID: self.Spec.ProviderID}, Status: status.NodeStatus})
		if err != nil { // if another has made it meanwhile, the watch brings it
			return err
		}
		if n.current.CompareAndSwap(remote, created) {
			n.cfg.Changed()
		}
		n.written, n.writtenOver, n.writtenAt, remote = created, created, time.Now(), created
	} else if !includes(remote.Labels, meta.Labels) || !includes(remote.Annotations, meta.Annotations) {
		if err := n.patchMetadata(ctx, meta); err != nil {
			return err
		}
	}
	for _, key := range refused {
		if value, has := remote.Labels[key]; !has || value != self.Labels[key] {
			n.cfg.Warn("LabelRefused", fmt.Sprintf("A Node may not give itself the label %s; set it with: kubectl label node %s %[1]s=%[3]s", key, self.Name, self.Labels[key]))
		}
	}
	for _, taint := range self.Spec.Taints {
		if taint.Key != cloudTaint && !slices.ContainsFunc(remote.Spec.Taints, func(t v1.Taint) bool { return t.MatchTaint(&taint) }) {
			n.cfg.Warn("TaintRefused", fmt.Sprintf("A Node may taint itself only when it is created; set it with: kubectl taint node %s %s", self.Name, taint.ToString()))
		}
	}
	return nil
}

// restorePlatform puts back the labels of the system and the architecture, without which most add-ons stay away.
func (n *Node) restorePlatform(ctx context.Context, self *v1.Node) error {
	labels := maps.Clone(self.Labels)
	maps.DeleteFunc(labels, func(key, _ string) bool { return key != v1.LabelOSStable && key != v1.LabelArchStable })
	if includes(n.Current().Labels, labels) {
		return nil
	}
	return n.patchMetadata(ctx, metav1.ObjectMeta{Labels: labels})
}

func (n *Node) patchMetadata(ctx context.Context, meta metav1.ObjectMeta) error {
	patch, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: meta})
	if err == nil {
		_, err = n.cfg.Client.Nodes().Patch(ctx, n.cfg.Name, patch)
	}
	return err
}

func includes(all, some map[string]string) bool {
	for key, want := range some {
		if got, has := all[key]; !has || got != want {
			return false
		}
	}
	return true
}

// splitLabels takes out the labels that a Node may not set, any of which would fail the whole request.
func splitLabels(all map[string]string) (allowed map[string]string, refused []string) {
	allowed = maps.Clone(all)
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if !mayLabelItself(key) {
			refused = append(refused, key)
			delete(allowed, key)
		}
	}
	return allowed, refused
}

func mayLabelItself(key string) bool {
	prefix, _, hasPrefix := strings.Cut(key, "/")
	under := func(domain string) bool { return hasPrefix && strings.HasSuffix("."+prefix, "."+domain) }
	return !under("kubernetes.io") && !under("k8s.io") || under(v1.LabelNamespaceSuffixNode) || under(v1.LabelNamespaceSuffixKubelet) ||
		slices.Contains([]string{
			v1.LabelHostname, v1.LabelOSStable, v1.LabelArchStable, "beta.kubernetes.io/os", "beta.kubernetes.io/arch", v1.LabelInstanceType,
			v1.LabelTopologyZone, v1.LabelTopologyRegion, v1.LabelFailureDomainBetaZone, v1.LabelFailureDomainBetaRegion,
		}, key)
}
