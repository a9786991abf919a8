package sandbox

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
)

// Resolver is the content of a resolv.conf.
type Resolver struct{ Servers, Searches, Options []string }

// ResolverFiles are the node's resolv.conf, and then those that name the servers behind a local stub.
var ResolverFiles = []string{"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf", "/run/NetworkManager/no-stub-resolv.conf"}

// NodeResolver returns the node's resolvers as a pod can use them. A stub on
// the node's loopback is out of the reach of a pod with its own network, so those behind it are used.
func NodeResolver(files []string, hostNetwork bool) Resolver {
	var own Resolver
	for i, path := range files {
		text, _ := os.ReadFile(path) // a missing file names no resolver
		found := parseResolver(string(text))
		found.Servers = slices.DeleteFunc(found.Servers, func(server string) bool { return !hostNetwork && isLoopback(server) })
		if len(found.Servers) > 0 {
			return found
		} else if i == 0 {
			own = found
		}
	}
	return own
}

// PodResolver applies a pod's dnsPolicy and dnsConfig. Without a cluster server
// the pod gets the node's. It also returns what had to be left out, if anything.
func PodResolver(pod *v1.Pod, node Resolver, cluster []string, domain string) (r Resolver, warning string) {
	switch policy := cmp.Or(pod.Spec.DNSPolicy, v1.DNSClusterFirst); {
	case policy == v1.DNSNone:
	case policy == v1.DNSDefault || policy == v1.DNSClusterFirst && pod.Spec.HostNetwork || len(cluster) == 0:
		r = node
	default:
		r = Resolver{cluster, union([]string{pod.Namespace + ".svc." + domain, "svc." + domain, domain}, node.Searches), []string{"ndots:5"}}
	}
	if config := pod.Spec.DNSConfig; config != nil {
		r.Servers, r.Searches = union(r.Servers, config.Nameservers), union(r.Searches, config.Searches)
		for _, option := range config.Options {
			r.Options = slices.DeleteFunc(slices.Clone(r.Options), func(old string) bool { return strings.HasPrefix(old+":", option.Name+":") })
			if option.Value != nil && *option.Value != "" {
				option.Name += ":" + *option.Value
			}
			r.Options = append(r.Options, option.Name)
		}
	}
	const maxServers, maxSearches, maxSearchLength = 3, 32, 2048
	if len(r.Servers) > maxServers {
		r.Servers = r.Servers[:maxServers]
		warning = "Nameserver limits were exceeded, some nameservers have been omitted, the applied nameserver line is: " + strings.Join(r.Servers, " ")
	}
	for len(r.Searches) > maxSearches || len(strings.Join(r.Searches, " ")) > maxSearchLength {
		r.Searches = r.Searches[:len(r.Searches)-1]
		warning = "Search Line limits were exceeded, some search paths have been omitted, the applied search line is: " + strings.Join(r.Searches, " ")
	}
	return r, warning
}

// ClusterServer returns the cluster's name server in a resolv.conf that PodResolver made, if it has it.
func ClusterServer(pod *v1.Pod, text string) []string {
	if r := parseResolver(text); len(r.Servers) > 0 && slices.Index(r.Searches, pod.Namespace+".svc."+podspec.ClusterDomain) == 0 {
		if _, err := netip.ParseAddr(r.Servers[0]); err == nil {
			return r.Servers[:1]
		}
	}
	return nil
}

func union(first, second []string) (all []string) {
	for _, word := range slices.Concat(first, second) {
		if !slices.Contains(all, word) {
			all = append(all, word)
		}
	}
	return all
}

func isLoopback(server string) bool {
	address, err := netip.ParseAddr(server)
	return err == nil && address.IsLoopback()
}

func parseResolver(text string) (r Resolver) {
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) < 2 {
			continue
		}
		switch words[0] {
		case "nameserver":
			r.Servers = append(r.Servers, words[1])
		case "search":
			r.Searches = slices.DeleteFunc(words[1:], func(domain string) bool { return domain == "." })
		case "options":
			r.Options = append(r.Options, words[1:]...)
		}
	}
	return r
}

func (r Resolver) String() string {
	var text strings.Builder
	if len(r.Searches) > 0 {
		fmt.Fprintln(&text, "search", strings.Join(r.Searches, " "))
	}
	for _, server := range r.Servers {
		fmt.Fprintln(&text, "nameserver", server)
	}
	if len(r.Options) > 0 {
		fmt.Fprintln(&text, "options", strings.Join(r.Options, " "))
	}
	return text.String()
}
