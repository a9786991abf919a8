package join

import (
	"context"
	"encoding/json"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// SayLeft marks the Node as not Ready, which the cluster would take most of a minute
// to conclude. Until then it would send pods here, and the name would count as in use.
func (l *Link) SayLeft(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	var patch struct {
		Status struct {
			Conditions [1]v1.NodeCondition `json:"conditions"`
		} `json:"status"`
	}
	patch.Status.Conditions[0] = v1.NodeCondition{
		Type: v1.NodeReady, Status: v1.ConditionFalse, Reason: "KubeletNotReady", Message: "podherd has left the cluster",
		LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now(),
	}
	text, err := json.Marshal(patch)
	if err == nil {
		_, err = l.Client.Nodes().Subresource("status").Patch(ctx, l.Membership.NodeName, text)
	}
	return err
}
