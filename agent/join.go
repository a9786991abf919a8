package agent

import (
	"context"

	"podherd/agent/internal/node/join"
	"podherd/agent/internal/state/membership"
)

// JoinRequest is the Address, Token and CAHashes that "kubeadm token create
// --print-join-command" prints, and the NodeName, which defaults to the host name.
type JoinRequest = join.Request

// Join makes the agent whose state is in stateDir a Node of a cluster.
func Join(ctx context.Context, stateDir string, request JoinRequest) (err error) {
	if request.NodeName, err = nodeName(request.NodeName); err != nil {
		return err
	}
	joined, client, err := join.Join(ctx, request)
	if err != nil {
		return err
	}
	return membership.In(stateDir).Save(joined, client)
}
