package agent

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/builtin/services"
	"podherd/agent/internal/state/membership"
	"podherd/agent/internal/state/serviceset"
	"podherd/internal/apitypes"
	"podherd/lifecycle/podspec"
	"podherd/runtime"
)

// The network counts as cut off after this long without an answer: since the agent's start, or since the last one. The Lease asks every 10 s.
const firstAnswerTimeout, answerTimeout = 5 * time.Second, 15 * time.Second

// network does not block.
func (c *cluster) network() runtime.Cluster {
	link, self := c.client.Link(), cmp.Or(c.objects.LastNode(), &v1.Node{})
	now := runtime.Cluster{LastAnswer: link.LastSuccess, CutOff: !link.Up() && time.Since(link.LastSuccess) > answerTimeout}
	if link.LastSuccess.IsZero() {
		now.CutOff = time.Since(c.opened) > firstAnswerTimeout
	}
	for _, address := range self.Status.Addresses {
		if ip, _ := netip.ParseAddr(address.Address); address.Type == v1.NodeInternalIP {
			if ip.Is4() { // else the node goes by its IPv6 address
				now.NodeIP = ip
			}
			break
		}
	}
	for _, text := range self.Spec.PodCIDRs {
		if subnet, _ := netip.ParsePrefix(text); subnet.Addr().Is4() {
			now.PodCIDR = subnet
		}
	}
	return now
}

func (a *agent) openStandIn(former *services.Router) *services.StandIn {
	c := a.cluster
	cfg := services.StandInConfig{
		RunDir: a.cfg.RunDir, Saved: serviceset.In(membership.In(a.cfg.StateDir).ServicesDir(), a.cfg.Logger), ServerArgs: a.cfg.NameServerArgs,
		Domain: strings.ToLower(strings.TrimSuffix(cmp.Or(c.settings.ClusterDomain, podspec.ClusterDomain), ".")) + ".",
		HostIP: func() string { return a.runtime.HostIP() }, LinkFailed: c.client.Failures(), Record: a.recordNode, Logger: a.cfg.Logger,
		Link: func() services.Link {
			now := c.network()
			return services.Link{Up: c.client.Link().Up(), CutOff: now.CutOff, PodCIDR: now.PodCIDR}
		},
	}
	if i := slices.IndexFunc(c.settings.ClusterDNS, netip.Addr.Is4); i >= 0 {
		cfg.ClusterDNS = c.settings.ClusterDNS[i]
	}
	c.standIn = services.NewStandIn(services.Off{Former: former}, cfg)
	return c.standIn
}

// removeStandIn finishes a leave.
func (a *agent) removeStandIn(ctx context.Context) {
	if err := services.RemoveStandIn(ctx, a.cfg.RunDir, a.cfg.NameServerArgs); err != nil && ctx.Err() == nil {
		a.cfg.Logger.Warn("cannot remove the rules and the name server that stood in for the cluster's", "reason", err)
	}
}

// networkProblems says what podherd does in the place of the cluster's add-ons.
func (a *agent) networkProblems() (problems []apitypes.LinkProblem) {
	forwards, answers := a.cluster.standIn.Serving()
	if forwards {
		problems = append(problems, apitypes.LinkProblem{
			Reason: "StandingIn", Cause: "the agent stands in for kube-proxy: a Service with a ready pod on this node leads only to this node's pods",
			Fix: "this ends by itself once the API server answers and kube-proxy's rules lead to those pods; if it lasts, see kube-proxy's log",
		})
	}
	if answers {
		problems = append(problems, apitypes.LinkProblem{
			Reason: "StandingIn", Cause: "the agent stands in for the cluster's DNS: it knows all Services, but only this node's pods",
			Fix: "this ends by itself once the API server and the cluster's name servers answer; if it lasts, see their logs",
		})
	}
	var routed []string
	for _, pod := range a.cache.Pods.All() {
		if a.runtime.WithoutAddOn(pod) {
			routed = append(routed, pod.Namespace+"/"+pod.Name)
		}
	}
	if slices.Sort(routed); len(routed) > 0 {
		problems = append(problems, apitypes.LinkProblem{
			Reason: "NetworkStandIn", Cause: fmt.Sprintf("these pods started without the network add-on, whose policies do not apply to them: %s", strings.Join(routed, ", ")),
			Fix: "once the add-on works again, delete each at a good time, so that its successor is attached as usual",
		})
	}
	return problems
}
