package network

import (
	"strings"
	"testing"
)

func TestLimitChanges(t *testing.T) {
	const (
		jump      = "FORWARD -m comment --comment podherd -j PODHERD-a\n"
		declare   = ":PODHERD-a - [0:0]\n"
		install   = "-A PODHERD-a -j DROP\n-A " + jump
		installed = "-N PODHERD-a\n" + install
	)
	drop := []string{"-j DROP"}
	for name, c := range map[string]struct {
		listing string
		rules   []string
		want    string
	}{
		"missing":                    {"-P FORWARD ACCEPT\n", drop, declare + install},
		"in place":                   {installed, drop, ""},
		"emptied":                    {"-N PODHERD-a\n-A " + jump, drop, declare + "-D " + jump + install},
		"before another's rule":      {installed + "-A FORWARD -i wg0 -j ACCEPT\n", drop, declare + "-D " + jump + install},
		"before a second agent's":    {installed + "-A FORWARD -m comment --comment podherd -j PODHERD-b\n", drop, ""},
		"no longer wanted":           {installed, nil, declare + "-D " + jump + "-X PODHERD-a"},
		"neither wanted nor present": {"-P FORWARD ACCEPT\n", nil, ""},
	} {
		if got := strings.Join(limitChanges(c.listing, "PODHERD-a", c.rules), "\n"); got != strings.TrimSpace(c.want) {
			t.Errorf("%s: got\n%s\nwant\n%s", name, got, c.want)
		}
	}
}
