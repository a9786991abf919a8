package doctor

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math/bits"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"podherd/agent"
)

type route struct {
	device string
	to     netip.Prefix
}

func checkCNI(cfg agent.Config, m machine) Finding {
	const install = "apt-get install containernetworking-plugins, or name their folder with --cni-bin-dir"
	if m.cniConfErr != nil && m.joined() {
		return fail("%v", m.cniConfErr).fix("install the cluster's network add-on; until then only pods with hostNetwork start")
	} else if m.cniConfErr != nil {
		return fail("%v", m.cniConfErr).fix("mend the configuration, or drop --cni-conf-dir to use the built-in bridge")
	}
	needed := m.cniConfPlugins
	if cfg.CNIConfDir == "" {
		needed = []string{"portmap"}
	}
	switch missing := without(needed, m.cniPlugins); {
	case len(missing) == 0:
		return ok("found %s", list(needed))
	case cfg.CNIConfDir == "":
		return warn("portmap not found in %s, so pods with a hostPort cannot start", list(cfg.CNIBinDirs)).fix(install)
	default:
		return fail("%s not found in %s", list(missing), list(cfg.CNIBinDirs)).fix(install)
	}
}

func checkIptables(m machine) Finding {
	switch {
	case !m.has("iptables"):
		return fail("iptables is not on PATH").fix("apt-get install iptables")
	case !m.root:
		return warn("not checked: only root may list rules").fix(asRoot)
	case m.iptablesErr != nil:
		return fail("cannot list the nat table: %v", m.iptablesErr).
			fix("reboot if the kernel was upgraded, or choose the other backend with update-alternatives --config iptables")
	}
	return ok("the nat table works")
}

func checkSubnet(cfg agent.Config, m machine) Finding {
	for _, r := range m.routes {
		if !clashes(r, cfg.Bridge, cfg.PodSubnet) {
			continue
		}
		const fix = "choose a free range with --pod-subnet in /etc/default/podherd"
		if r.to.Bits() < cfg.PodSubnet.Bits() {
			return warn("%s hides part of the route to %s on %s", cfg.PodSubnet, r.to, r.device).fix(fix)
		}
		return fail("%s clashes with the route to %s on %s", cfg.PodSubnet, r.to, r.device).fix(fix)
	}
	return ok("%s overlaps no other route", cfg.PodSubnet)
}

// clashes ignores default routes, and the two halves that VPNs use in place of one.
func clashes(r route, bridge string, subnet netip.Prefix) bool {
	return r.device != bridge && r.to.Bits() > 1 && r.to.Overlaps(subnet)
}

func checkResolvers(m machine) Finding {
	var usable []string
	for _, addr := range m.resolvers {
		if !addr.IsLoopback() && !slices.Contains(usable, addr.String()) {
			usable = append(usable, addr.String())
		}
	}
	const fix = "add a nameserver that pods can reach to /etc/resolv.conf, or set dnsConfig in each pod"
	switch {
	case len(m.resolvers) == 0:
		return warn("no nameserver, so pods cannot resolve names").fix(fix)
	case len(usable) == 0:
		return warn("only a loopback nameserver, which pods cannot reach").fix(fix)
	}
	return ok("pods can use %s", list(usable))
}

// parseRoutes reads the format of /proc/net/route, whose addresses are hex in the CPU's byte order.
func parseRoutes(table string) []route {
	var routes []route
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		if len(fields) < 8 {
			continue
		}
		destination, errDestination := strconv.ParseUint(fields[1], 16, 32)
		mask, errMask := strconv.ParseUint(fields[7], 16, 32)
		if errDestination != nil || errMask != nil {
			continue // the heading
		}
		var addr [4]byte
		binary.NativeEndian.PutUint32(addr[:], uint32(destination))
		routes = append(routes, route{fields[0], netip.PrefixFrom(netip.AddrFrom4(addr), bits.OnesCount64(mask))})
	}
	return routes
}

func parseResolvers(resolvConf string) []netip.Addr {
	var addrs []netip.Addr
	for line := range strings.Lines(resolvConf) {
		if fields := strings.Fields(line); len(fields) >= 2 && fields[0] == "nameserver" {
			if addr, err := netip.ParseAddr(fields[1]); err == nil {
				addrs = append(addrs, addr)
			}
		}
	}
	return addrs
}

// parseCNIPlugins returns the programs that a CNI configuration, or list of them, runs.
func parseCNIPlugins(data []byte) ([]string, error) {
	type plugin struct {
		Type string `json:"type"`
		IPAM struct {
			Type string `json:"type"`
		} `json:"ipam"`
	}
	var conf struct {
		plugin
		Plugins []plugin `json:"plugins"`
	}
	if err := json.Unmarshal(data, &conf); err != nil {
		return nil, fmt.Errorf("not a CNI configuration: %w", err)
	}
	var names []string
	for _, p := range append(conf.Plugins, conf.plugin) {
		names = append(names, without([]string{p.Type, p.IPAM.Type}, append(names, ""))...)
	}
	if len(names) == 0 {
		return nil, errors.New("names no plugin")
	}
	return names, nil
}
