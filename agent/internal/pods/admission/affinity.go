package admission

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// affinityMisfit applies required pod affinity and anti-affinity. All pods on
// one node share every topology whose label the node has.
func affinityMisfit(t tenant, node *v1.Node, others []tenant) string {
	for _, other := range others {
		if repels(t.pod, other.pod, node) {
			return fmt.Sprintf("its required pod anti-affinity forbids running beside pod %s", other.name())
		} else if repels(other.pod, t.pod, node) {
			return fmt.Sprintf("the required pod anti-affinity of pod %s forbids running beside it", other.name())
		}
	}
	if a := t.pod.Spec.Affinity; a != nil && a.PodAffinity != nil {
		for _, term := range a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
			if _, has := node.Labels[term.TopologyKey]; !has {
				return fmt.Sprintf("its required pod affinity needs the node label %s (see --node-labels)", term.TopologyKey)
			}
			// The first of a group that wants to be together has only itself to match.
			if !matches(term, t.pod, t.pod) && !slices.ContainsFunc(others, func(other tenant) bool { return matches(term, t.pod, other.pod) }) {
				return fmt.Sprintf("its required pod affinity waits for a pod with the labels %s", metav1.FormatLabelSelector(term.LabelSelector))
			}
		}
	}
	return ""
}

func repels(owner, other *v1.Pod, node *v1.Node) bool {
	a := owner.Spec.Affinity
	return a != nil && a.PodAntiAffinity != nil &&
		slices.ContainsFunc(a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, func(term v1.PodAffinityTerm) bool {
			_, has := node.Labels[term.TopologyKey]
			return has && matches(term, owner, other)
		})
}

// matches reports whether a term of owner's selects other.
func matches(term v1.PodAffinityTerm, owner, other *v1.Pod) bool {
	inScope := slices.Contains(term.Namespaces, other.Namespace) ||
		selects(term.NamespaceSelector, labels.Set{v1.LabelMetadataName: other.Namespace}) ||
		len(term.Namespaces) == 0 && term.NamespaceSelector == nil && owner.Namespace == other.Namespace
	anyKey := func(keys []string, same bool) bool {
		return slices.ContainsFunc(keys, func(key string) bool {
			value, has := owner.Labels[key]
			theirs, theyHave := other.Labels[key]
			return has && (theyHave && theirs == value) == same
		})
	}
	return inScope && selects(term.LabelSelector, other.Labels) && !anyKey(term.MatchLabelKeys, false) && !anyKey(term.MismatchLabelKeys, true)
}

// selects is false for a selector that is nil.
func selects(selector *metav1.LabelSelector, set labels.Set) bool {
	s, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && s.Matches(set)
}
