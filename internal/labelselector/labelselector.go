// Package labelselector reads a workload's selector. Unlike Kubernetes' own
// functions, it takes labels of any length, as podherd does. It only computes.
package labelselector

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Parse checks only the expressions. A nil selector matches nothing.
func Parse(written *metav1.LabelSelector) (labels.Selector, error) {
	if written == nil {
		return labels.Nothing(), nil
	}
	selector, err := metav1.LabelSelectorAsSelector(&metav1.LabelSelector{MatchExpressions: written.MatchExpressions})
	if err != nil {
		return nil, err
	}
	exact, _ := labels.SelectorFromValidatedSet(written.MatchLabels).Requirements()
	return selector.Add(exact...), nil
}

// Format words a selector as kubectl does.
func Format(written *metav1.LabelSelector) string {
	selector, err := Parse(written)
	if err != nil {
		return "<error>"
	}
	return cmp.Or(selector.String(), "<none>")
}
