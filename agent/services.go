package agent

import (
	"context"
	"fmt"
	"net/netip"

	v1 "k8s.io/api/core/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"podherd/agent/internal/builtin/services"
	"podherd/agent/internal/builtin/services/dns"
	"podherd/agent/internal/node"
	"podherd/agent/internal/pods/admission"
)

// ServeNames is the pods' name server, a process that outlives the agent.
// Its arguments are those that the agent appends to [Config.NameServerArgs].
func ServeNames(ctx context.Context, dir, address string) error {
	ip, err := netip.ParseAddr(address)
	if err != nil || !ip.Is4() {
		return fmt.Errorf("%q is not an IPv4 address", address)
	}
	return dns.Serve(ctx, dir, ip)
}

func (a *agent) openServices() (err error) {
	cfg := services.Config{
		StateDir: a.cfg.StateDir, RunDir: a.cfg.RunDir, Subnet: a.cfg.ServiceSubnet, Table: "podherd", ServerArgs: a.cfg.NameServerArgs,
		HostIP: hostIP, Listeners: node.Listeners, Record: a.events.Record, Logger: a.cfg.Logger,
		DoorsChanged:    func() { a.gate.Set("services", a.holdForServices) },
		FirewallDamaged: func() { a.runtime.RestoreFirewall() },
	}
	if a.cfg.CNIConfDir == "" {
		cfg.Bridge, cfg.PodSubnet = a.cfg.Bridge, a.cfg.PodSubnet
	}
	if a.cfg.Bridge != DefaultConfig().Bridge {
		cfg.Table += "-" + a.cfg.Bridge
	}
	a.services, err = services.Open(cfg)
	return err
}

func (a *agent) holdForServices(pod *v1.Pod) admission.Hold {
	if why := a.services.Obstacle(pod); why != "" {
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
