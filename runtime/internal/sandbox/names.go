package sandbox

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// Hostname is what a pod calls itself.
func Hostname(pod *v1.Pod) string {
	if pod.Spec.Hostname != "" {
		return pod.Spec.Hostname
	}
	const longest = 63
	return strings.TrimRight(pod.Name[:min(len(pod.Name), longest)], "-.")
}

// Hosts returns a pod's /etc/hosts.
func Hosts(pod *v1.Pod, ip string) string {
	return "# Kubernetes-managed hosts file.\n" +
		"127.0.0.1\tlocalhost\n" +
		"::1\tlocalhost ip6-localhost ip6-loopback\n" +
		"fe00::0\tip6-localnet\n" +
		"fe00::0\tip6-mcastprefix\n" +
		"fe00::1\tip6-allnodes\n" +
		"fe00::2\tip6-allrouters\n" +
		ip + "\t" + Hostname(pod) + "\n"
}

// Resolver is the content of a resolv.conf.
type Resolver struct{ Servers, Searches, Options []string }

// NodeResolver returns the node's resolvers as a pod can use them. A stub on
// the node's loopback is out of a pod's reach, so those behind it are used.
func NodeResolver() Resolver {
	var own Resolver
	for i, path := range []string{"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf", "/run/NetworkManager/no-stub-resolv.conf"} {
		text, _ := os.ReadFile(path) // a missing file names no resolver
		found := parseResolver(string(text))
		found.Servers = slices.DeleteFunc(found.Servers, isLoopback)
		if len(found.Servers) > 0 {
			return found
		} else if i == 0 {
			own = found
		}
	}
	return own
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
