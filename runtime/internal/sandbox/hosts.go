package sandbox

import (
	"cmp"
	"os"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// Hostname is what a pod calls itself.
func Hostname(pod *v1.Pod, domain string) string {
	if pod.Spec.HostNetwork {
		name, _ := os.Hostname() // uname cannot fail
		return name
	}
	short, full := names(pod, domain)
	if asFull := pod.Spec.SetHostnameAsFQDN; asFull != nil && *asFull {
		return cmp.Or(full, short)
	}
	return short
}

// names returns no full name for a pod without a subdomain.
func names(pod *v1.Pod, domain string) (short, full string) {
	if override := pod.Spec.HostnameOverride; override != nil {
		return *override, ""
	}
	const longest = 63
	short = cmp.Or(pod.Spec.Hostname, strings.TrimRight(pod.Name[:min(len(pod.Name), longest)], "-."))
	if pod.Spec.Subdomain != "" {
		full = strings.Join([]string{short, pod.Spec.Subdomain, pod.Namespace, "svc", domain}, ".")
	}
	return short, full
}

// Hosts returns a pod's /etc/hosts.
func Hosts(pod *v1.Pod, domain string, ips []string) string {
	var text strings.Builder
	if pod.Spec.HostNetwork {
		own, _ := os.ReadFile("/etc/hosts") // a node need not have one
		text.WriteString("# Kubernetes-managed hosts file (host network).\n" + string(own))
	} else {
		short, full := names(pod, domain)
		text.WriteString("# Kubernetes-managed hosts file.\n" +
			"127.0.0.1\tlocalhost\n" +
			"::1\tlocalhost ip6-localhost ip6-loopback\n" +
			"fe00::0\tip6-localnet\n" +
			"fe00::0\tip6-mcastprefix\n" +
			"fe00::1\tip6-allnodes\n" +
			"fe00::2\tip6-allrouters\n")
		for _, ip := range ips {
			text.WriteString(ip + "\t" + strings.TrimPrefix(full+"\t"+short, "\t") + "\n")
		}
	}
	if len(pod.Spec.HostAliases) > 0 {
		text.WriteString("\n# Entries added by HostAliases.\n")
	}
	for _, alias := range pod.Spec.HostAliases {
		text.WriteString(alias.IP + "\t" + strings.Join(alias.Hostnames, "\t") + "\n")
	}
	return text.String()
}
