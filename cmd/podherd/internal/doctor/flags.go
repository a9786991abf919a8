package doctor

import "strings"

// ServiceDefaults is the file from which the systemd unit takes its flags.
const ServiceDefaults = "/etc/default/podherd"

// ServiceFlags returns the flags that the contents of [ServiceDefaults] give the agent.
// It knows the forms that the file's own comment shows: one value, perhaps quoted, perhaps on several lines.
func ServiceFlags(defaults string) []string {
	var value string
	for rest := strings.ReplaceAll(defaults, "\\\n", ""); rest != ""; {
		assigned, found := strings.CutPrefix(strings.TrimLeft(rest, " \t"), "PODHERD_FLAGS=")
		switch {
		case !found:
			_, rest, _ = strings.Cut(rest, "\n")
		case strings.HasPrefix(assigned, `"`), strings.HasPrefix(assigned, "'"):
			value, rest, _ = strings.Cut(assigned[1:], assigned[:1])
		default:
			value, rest, _ = strings.Cut(assigned, "\n")
		}
	}
	return strings.Fields(value)
}
