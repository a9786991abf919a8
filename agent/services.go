package agent

import (
	"context"
	"fmt"
	"net/netip"

	v1 "k8s.io/api/core/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"podherd/agent/internal/admission"
	"podherd/agent/internal/host"
	"podherd/agent/internal/names"
	"podherd/agent/internal/services"
)

// ServeNames is the pods' name server, a process that outlives the agent.
// Its arguments are those that the agent appends to [Config.NameServerArgs].
func ServeNames(ctx context.Context, dir, address string) error {
	ip, err := netip.ParseAddr(address)
	if err != nil || !ip.Is4() {
		return fmt.Errorf("%q is not an IPv4 address", address)
	}
	return names.Serve(ctx, dir, ip)
}

func (n *node) openServices() (err error) {
	cfg := services.Config{
		StateDir: n.cfg.StateDir, RunDir: n.cfg.RunDir, Subnet: n.cfg.ServiceSubnet, Table: "podherd", ServerArgs: n.cfg.NameServerArgs,
		HostIP: hostIP, Listeners: host.Listeners, Record: n.events.Record, Logger: n.cfg.Logger,
		DoorsChanged:    func() { n.gate.Set("services", n.holdForServices) },
		FirewallDamaged: func() { n.runtime.RestoreFirewall() },
	}
	if n.cfg.CNIConfDir == "" {
		cfg.Bridge, cfg.PodSubnet = n.cfg.Bridge, n.cfg.PodSubnet
	}
	if n.cfg.Bridge != DefaultConfig().Bridge {
		cfg.Table += "-" + n.cfg.Bridge
	}
	n.services, err = services.Open(cfg)
	return err
}

func (n *node) holdForServices(pod *v1.Pod) admission.Hold {
	if why := n.services.Obstacle(pod); why != "" {
		return admission.Hold{Reason: v1.PodReasonUnschedulable, Message: why}
	}
	return admission.Hold{}
}

// hostIP is the address of the node's default route, as in a pod's status.
func hostIP() string {
	if ip, err := utilnet.ChooseHostInterface(); err == nil {
		return ip.String()
	}
	return "127.0.0.1"
}
