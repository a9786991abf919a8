package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"podherd/agent/internal/node/join"
	"podherd/agent/internal/state/membership"
	"podherd/agent/internal/state/store"
	"podherd/internal/apitypes"
)

// JoinRequest is the Address, Token and CAHashes that "kubeadm token create --print-join-command" prints, the
// NodeName, which defaults to the host name, a Timeout for the certificate's approval, and Note, for progress.
type JoinRequest = join.Request

// Link is the NodeName and, on a Node of a cluster, its Server, when its certificate Expires, and its Problems.
type Link = apitypes.Link

// Join makes the agent that has this configuration a Node of a cluster, from its next start or reload.
func Join(ctx context.Context, cfg Config, request JoinRequest) (err error) {
	saved := membership.In(cfg.StateDir)
	if request.NodeName, err = nodeName(cmp.Or(request.NodeName, join.FormerName(saved))); err != nil {
		return err
	}
	if request.Note == nil {
		request.Note = func(string) {}
	}
	return join.Join(ctx, saved, request, cfg.checkSettings)
}

// Leave erases the credentials of an agent that is not running, and returns what it was
// a Node of, as far as that can be read. Its next start removes the cluster's pods.
func Leave(stateDir string) (former Link, err error) {
	if StateInUse(stateDir) {
		return former, fmt.Errorf("an agent is using %s", stateDir)
	}
	saved := membership.In(stateDir)
	m, err := saved.Load()
	if m != nil {
		former = Link{NodeName: m.NodeName, Server: m.Server, Kubeconfig: m.Kubeconfig}
	} else if err == nil {
		return former, errNotJoined
	}
	return former, saved.Erase()
}

var errNotJoined = errors.New("this machine has not joined a cluster")

// StateInUse reports whether an agent is running with this state folder.
func StateInUse(stateDir string) bool { return store.InUse(stateDir) }

// CheckLink does for an agent that is not running what a running one does for "podherd doctor".
func CheckLink(ctx context.Context, cfg Config) (Link, error) {
	a := &agent{cfg: cfg}
	if err := a.openCluster(); err != nil {
		return Link{}, err
	}
	defer a.closeCluster()
	return a.describeLink(ctx, true), nil
}
