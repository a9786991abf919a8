package doctor

import (
	"fmt"
	"slices"
	"strings"

	"podherd/internal/lazy"
)

// chain is one chain of a firewall, without podherd's own rules.
type chain struct {
	table, name string
	hook        string // in lower case, or empty if it is only jumped to
	drop        string // its last rule that drops or rejects, or else such a policy
	jumps       []string
}

var (
	nftHook      = lazy.Regexp(`^type \w+ hook (\w+)`)
	nftDrop      = lazy.Regexp(`\b(drop|reject)\b`)
	nftJump      = lazy.Regexp(`\b(?:jump|goto) ([^\s,]+)`)
	iptablesJump = lazy.Regexp(` -[jg] (\S+)`)
)

// parseNftables reads "nft list ruleset". It leaves out iptables' filter table, which nft shows only in part.
func parseNftables(ruleset string) (chains []chain) {
	var table string
	var current *chain
	for line := range strings.Lines(ruleset) {
		line = strings.TrimSpace(line)
		words := append(strings.Fields(line), "", "", "")
		switch {
		case words[0] == "table":
			table, current = words[1]+" "+words[2], nil
		case table == "ip filter" && words[0] == "chain" && slices.Contains([]string{"INPUT", "FORWARD", "OUTPUT"}, words[1]),
			strings.HasPrefix(table, "ip podherd"), strings.HasPrefix(table, "ip6 "), line == "}":
			current = nil
		case words[0] == "chain":
			chains = append(chains, chain{table: "nftables table " + table, name: words[1]})
			current = &chains[len(chains)-1]
		case current == nil:
		case nftHook().MatchString(line):
			if current.hook = nftHook().FindStringSubmatch(line)[1]; strings.Contains(line, "policy drop") {
				current.drop = "policy drop"
			}
		default:
			if nftDrop().MatchString(line) && current.drop != "policy drop" {
				current.drop = line
			}
			for _, jump := range nftJump().FindAllStringSubmatch(line, -1) {
				current.jumps = append(current.jumps, jump[1])
			}
		}
	}
	return chains
}

// parseIptables reads "iptables --list-rules". What follows podherd's rule for the bridge in FORWARD never sees a pod's packet.
func parseIptables(listing, bridge string) (chains []chain) {
	accepted := false
	for line := range strings.Lines(listing) {
		line = strings.TrimSpace(line)
		words := append(strings.Fields(line), "", "", "")
		i := slices.IndexFunc(chains, func(c chain) bool { return c.name == words[1] })
		switch target := iptablesJump().FindStringSubmatch(line); {
		case words[0] == "-N":
			chains = append(chains, chain{table: "iptables", name: words[1]})
		case words[0] == "-P":
			chains = append(chains, chain{table: "iptables", name: words[1], hook: strings.ToLower(words[1])})
			if words[2] == "DROP" {
				chains[len(chains)-1].drop = "policy DROP"
			}
		case i < 0 || target == nil || accepted && words[1] == "FORWARD":
		case line == "-A FORWARD -i "+bridge+" -m comment --comment podherd -j ACCEPT":
			if accepted = true; chains[i].drop == "policy DROP" {
				chains[i].drop = ""
			}
		case strings.Contains(line, "--comment podherd"):
		case target[1] == "DROP" || target[1] == "REJECT":
			chains[i].drop = line
		default:
			chains[i].jumps = append(chains[i].jumps, target[1])
		}
	}
	return chains
}

// droppers names, for each chain at the hook, the nearest rule that drops or rejects packets.
func droppers(chains []chain, hook string) (found []string) {
	for _, base := range chains {
		if base.hook != hook {
			continue
		}
		for reached, next := []string{base.name}, 0; next < len(reached); next++ {
			i := slices.IndexFunc(chains, func(c chain) bool { return c.table == base.table && c.name == reached[next] })
			if i < 0 {
				continue
			} else if c := chains[i]; c.drop != "" {
				found = append(found, fmt.Sprintf("%s, chain %s (%s)", c.table, c.name, c.drop))
				break
			}
			reached = append(reached, without(chains[i].jumps, reached)...)
		}
	}
	return found
}
