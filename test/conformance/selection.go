package conformance

import (
	"regexp"
	"slices"
	"strings"
)

// A rule picks tests by their full names. docs/reference/conformance.md lists the tests.
type rule struct {
	reason       string
	match, spare *regexp.Regexp // spare, if set, takes some of the matches back
}

func anyOf(patterns ...string) *regexp.Regexp { return regexp.MustCompile(strings.Join(patterns, "|")) }

// candidates are the conformance tests, and the others about a node that need nothing from the machine.
var candidates = anyOf(
	`\[Conformance\]`, `\[NodeConformance\]`,
	`Probing`, `PreStop`, `Lifecycle Hook`, `Lifecycle [Ss]leep`, // of apps and of sidecars
	`Delete Grace Period`, `PodRejectionStatus`, `Events should be sent`, `NodeLease`,
	`NodeAuthenticator`, `when calling kubelet API`, `Security Context should support seccomp`,
)

// leftOut are the candidates that do not run. The first rule that applies gives the reason.
var leftOut = []rule{
	{reason: "pulls from a registry on the internet, or waits for such a pull to fail", match: anyOf(
		`when running a container with a new image`,
		`Deployment deployment should support (rollover|proportional scaling)`,
		`Daemon set .* should rollback without unnecessary restarts`,
	)},
	{reason: "names a host or a resolver on the internet", match: anyOf(`ExternalName`, `configurable pod DNS nameservers`)},
	{reason: "takes half an hour", match: anyOf(`should cap back-off at MaxContainerBackOff`)},
	{reason: "tests the API server or a controller", match: anyOf(`API operations`, `Node Lifecycle`, `NoExecuteTaintManager`)},
	{
		reason: "tests the API server's accounts",
		match:  anyOf(`^\[sig-auth\]`),
		spare:  anyOf(`NodeAuthenticator`, `should mount`, `API token automount`, `ServiceAccountIssuerDiscovery`),
	},
	{reason: "tests the scheduler or LimitRanges", match: anyOf(`^\[sig-scheduling\]`)},
	{
		reason: "tests kube-proxy, or Services and their endpoints in the control plane",
		match:  anyOf(`^\[sig-network\]`),
		spare:  anyOf(`^\S+ (DNS|HostPort|Networking|Proxy) `, `should serve a basic endpoint`),
	},
}

// excused are tests that run, but can fail for the machine's sake, under any agent. They never count as passed if they do.
var excused = []rule{
	{reason: "needs the kernel's dummy network device", match: anyOf(`PrivilegedPod .* should enable privileged commands`)},
	{reason: "needs a busybox whose shell passes on variables with a dash in their name", match: anyOf(
		`(ConfigMap|Secrets) should be consumable (via the environment|as environment variable names .*with various prefixes)`,
	)},
}

// reasonFor returns "" if no rule applies.
func reasonFor(name string, rules []rule) string {
	at := slices.IndexFunc(rules, func(r rule) bool {
		return r.match.MatchString(name) && (r.spare == nil || !r.spare.MatchString(name))
	})
	if at < 0 {
		return ""
	}
	return rules[at].reason
}

// choose sorts the candidates that match focus into those that run and those that do not.
func choose(names []string, focus *regexp.Regexp) (run, left []string) {
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		switch {
		case !candidates.MatchString(name) || !focus.MatchString(name):
		case reasonFor(name, leftOut) == "":
			run = append(run, name)
		default:
			left = append(left, name)
		}
	}
	return run, left
}
