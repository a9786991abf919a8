package admission

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// affinityTerm is a required term, with its selectors parsed.
type affinityTerm struct {
	v1.PodAffinityTerm
	pods, namespaces labels.Selector
}

func parseTerms(terms []v1.PodAffinityTerm) (parsed []affinityTerm) {
	parse := func(written *metav1.LabelSelector) labels.Selector {
		if selector, err := metav1.LabelSelectorAsSelector(written); err == nil {
			return selector
		}
		return labels.Nothing()
	}
	for _, term := range terms {
		parsed = append(parsed, affinityTerm{term, parse(term.LabelSelector), parse(term.NamespaceSelector)})
	}
	return parsed
}

// affinityConflict applies required pod affinity and anti-affinity. All pods on
// one node share every topology whose label the node has.
func affinityConflict(p *podInfo, node *v1.Node, others []*podInfo) string {
	for _, other := range others {
		if p.forbids(other, node) {
			return fmt.Sprintf("its required pod anti-affinity forbids running beside pod %s", other.name())
		} else if other.forbids(p, node) {
			return fmt.Sprintf("the required pod anti-affinity of pod %s forbids running beside it", other.name())
		}
	}
	for _, term := range p.affinity {
		if _, has := node.Labels[term.TopologyKey]; !has {
			return fmt.Sprintf("its required pod affinity needs the node label %s (see --node-labels)", term.TopologyKey)
		}
		// The first of a group that wants to be together has only itself to match.
		if !term.matches(p.pod, p.pod) && !slices.ContainsFunc(others, func(other *podInfo) bool { return term.matches(p.pod, other.pod) }) {
			return fmt.Sprintf("its required pod affinity waits for a pod with the labels %s", metav1.FormatLabelSelector(term.LabelSelector))
		}
	}
	return ""
}

func (p *podInfo) forbids(other *podInfo, node *v1.Node) bool {
	return slices.ContainsFunc(p.antiAffinity, func(term affinityTerm) bool {
		_, has := node.Labels[term.TopologyKey]
		return has && term.matches(p.pod, other.pod)
	})
}

// matches reports whether a term of owner's selects other.
func (term affinityTerm) matches(owner, other *v1.Pod) bool {
	anyKey := func(keys []string, same bool) bool {
		return slices.ContainsFunc(keys, func(key string) bool {
			value, has := owner.Labels[key]
			theirs, theyHave := other.Labels[key]
			return has && (theyHave && theirs == value) == same
		})
	}
	if !term.pods.Matches(labels.Set(other.Labels)) || anyKey(term.MatchLabelKeys, false) || anyKey(term.MismatchLabelKeys, true) {
		return false
	}
	if len(term.Namespaces) == 0 && term.NamespaceSelector == nil {
		return owner.Namespace == other.Namespace
	}
	return slices.Contains(term.Namespaces, other.Namespace) || term.namespaces.Matches(labels.Set{v1.LabelMetadataName: other.Namespace})
}
