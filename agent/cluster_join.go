package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/node/join"
	"podherd/agent/internal/pods/drain"
	"podherd/agent/internal/source/files"
	"podherd/agent/internal/state/membership"
	"podherd/agent/internal/state/store"
	"podherd/internal/apitypes"
	"podherd/lifecycle"
)

const whyLeft = "the node left the cluster"

// errReload ends one run of the agent so that the next can begin. The pods go on.
var errReload = errors.New("the node's place in a cluster has changed")

// link is the node's connection to its cluster, and the way out of it.
type link struct {
	*join.Link
	// leaves takes requests to leave, each with a place for the result.
	leaves        chan chan<- error
	leaving, left atomic.Bool
}

// openLink settles the node's name, and returns nil on a machine that is no Node.
func (a *agent) openLink() (*link, error) {
	given := a.cfg.NodeName
	name, err := nodeName(given)
	if err != nil {
		return nil, err
	}
	a.cfg.NodeName, a.nodeNameFixed = name, given != ""
	opened, err := join.Open(join.Config{
		Store: membership.In(a.cfg.StateDir), Kubeconfig: a.cfg.Kubeconfig, KubeletConfig: a.cfg.KubeletConfig,
		NodeName: given, Hostname: name, Usable: a.cfg.checkSettings, Addresses: a.nodeAddresses, Logger: a.cfg.Logger,
	})
	if opened == nil {
		return nil, err
	}
	return &link{Link: opened, leaves: make(chan chan<- error)}, nil
}

func (a *agent) nodeAddresses() []v1.NodeAddress {
	return cmp.Or(a.cluster.node.Current(), &v1.Node{}).Status.Addresses
}

// reload does not block.
func (a *agent) reload(why string) {
	select {
	case a.reloads <- fmt.Errorf("%w: %s", errReload, why):
	default:
	}
}

func (a *agent) startLink(ctx context.Context, parts *sync.WaitGroup) {
	l := a.cluster.link
	a.cfg.Logger.Info("running as a Node", "server", l.Membership.Server, "node", l.Membership.NodeName)
	parts.Go(func() { l.Run(ctx, a.reload) })
	parts.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case result := <-l.leaves:
				if result <- a.leave(ctx); l.left.Load() {
					a.reload(whyLeft)
				}
			}
		}
	})
}

// closeCluster comes after the parts have ended, so that none of them writes after it.
func (a *agent) closeCluster() {
	if a.cluster == nil {
		return
	}
	l := a.cluster.link
	if a.cluster.end(); l.left.Load() {
		if err := l.SayLeft(context.Background()); err != nil {
			a.cfg.Logger.Warn("cannot tell the cluster that the node has left", "reason", err)
		}
		if err := membership.In(a.cfg.StateDir).Erase(); err != nil {
			a.cfg.Logger.Warn("cannot erase the node's credentials", "reason", err)
		}
	}
	l.Client.Close()
}

func (a *agent) describeLink(ctx context.Context, check bool) (described Link) {
	if c := a.cluster; c != nil {
		described = c.link.Describe()
		described.CNIConfDir = cmp.Or(a.cfg.CNIConfDir, defaultCNIConfDir)
		if described.CutOffSince, _ = c.objects.CutOff(); check {
			described.Problems = append(c.offlineProblems(c.link.Check(ctx)), a.networkProblems()...)
		}
	}
	described.NodeName, described.NodeNameFixed, described.StateDir = a.cfg.NodeName, a.nodeNameFixed, a.cfg.StateDir
	return described
}

// askToLeave returns once the cluster's pods and the credentials are gone. If ctx ends, they go all the same.
func (a *agent) askToLeave(ctx context.Context) error {
	if a.cluster == nil {
		return apitypes.Conflict(errNotJoined.Error())
	} else if a.cfg.Kubeconfig != "" {
		return apitypes.Conflict("the agent has --kubeconfig, and would be a Node again at once\nFix: restart it without that flag, which stops no pod, and then leave")
	}
	result := make(chan error, 1)
	select {
	case a.cluster.link.leaves <- result:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		if a.cluster.link.left.Load() { // the reload has overtaken the result
			return nil
		}
		return context.Cause(ctx)
	}
}

// leave stops the pods while the node is still joined, so that the cluster takes them out of its Services.
func (a *agent) leave(ctx context.Context) error {
	l := a.cluster.link
	l.leaving.Store(true)
	a.cfg.Logger.Info("leaving the cluster")
	pods := func() []*v1.Pod {
		return slices.DeleteFunc(slices.Clone(a.cache.Pods.All()), func(pod *v1.Pod) bool { return desired.OriginOf(pod) != desired.Cluster })
	}
	for _, turn := range []func() []*v1.Pod{a.usersOfCSI(pods), pods} {
		if err := drain.Remove(ctx, turn, func(ctx context.Context, pod *v1.Pod) {
			_, _ = a.supervisor.Submit(ctx, pod, lifecycle.Removed{Why: whyLeft}) // it has gone already, or Remove will name it
		}); err != nil {
			return fmt.Errorf("%w\nThe node takes no new pods from the cluster. See \"podherd why\", and then leave again", err)
		}
	}
	if err := membership.In(a.cfg.StateDir).Erase(); err != nil {
		return fmt.Errorf("erase the node's credentials: %w", err)
	}
	l.left.Store(true)
	return nil
}

// wantFromCluster makes no new pod on a node that is leaving.
func (a *agent) wantFromCluster(set desired.Set) {
	if a.cluster.link.leaving.Load() {
		set.Pods = slices.Clone(set.Pods)
		for i := range set.Pods {
			set.Pods[i].Over = true
		}
	}
	a.supervisor.Want(set)
}

// removeClusterPods finishes a leave that was made while no agent ran.
func (a *agent) removeClusterPods(saved []store.Saved) {
	if slices.ContainsFunc(saved, func(pod store.Saved) bool { return pod.Origin == desired.Cluster }) {
		a.supervisor.Want(desired.Set{Origin: desired.Cluster, Complete: true, Policy: desired.Policy{FromAPIServer: true, WhyRemoved: whyLeft}})
	}
}

func isService(key string) bool { return strings.HasPrefix(key, "service/") }

func serviceIsOff(path, key string) ManifestProblem {
	return ManifestProblem{File: path, Message: key + " has no effect, since podherd's own Services are off on a Node of a cluster; create it with kubectl"}
}

// withoutServices marks the files' Services as not taken, on a joined node.
func (c *cluster) withoutServices(all []ManifestFile) []ManifestFile {
	return c.without(all, isService, func(file *ManifestFile, key string) {
		file.Refused = append(slices.Clip(file.Refused), key)
		file.Warnings = append(slices.Clip(file.Warnings), serviceIsOff(file.Path, key))
	})
}

// without takes the objects that match out of a copy of the files, on a joined node, and calls mark for each.
func (c *cluster) without(all []ManifestFile, matches func(key string) bool, mark func(file *ManifestFile, key string)) []ManifestFile {
	if c == nil {
		return all
	}
	all = slices.Clone(all)
	for i, file := range all {
		for _, key := range file.Objects {
			if matches(key) {
				mark(&all[i], key)
			}
		}
		all[i].Objects = slices.DeleteFunc(slices.Clone(file.Objects), matches)
	}
	return all
}

// refuseServices fails for a plan that would put a Service on a joined node.
func (c *cluster) refuseServices(changes []apitypes.Change) error {
	for _, change := range changes {
		if c != nil && isService(change.Object) && change.Action != apitypes.Remove {
			return errors.New(serviceIsOff(change.File, change.Object).String())
		}
	}
	return nil
}

// reportServices warns once of each Service that turns up in a joined node's files.
func (a *agent) reportServices(before *files.Snapshot, now []ManifestFile) {
	if a.cluster == nil {
		return
	}
	for _, file := range now {
		for _, key := range file.Objects {
			if isService(key) && (before == nil || !slices.ContainsFunc(before.Files, func(f ManifestFile) bool { return slices.Contains(f.Objects, key) })) {
				a.recordNode(v1.EventTypeWarning, "ServiceIgnored", serviceIsOff(file.Path, key).String())
			}
		}
	}
}
