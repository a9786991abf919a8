package sshtunnel

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"unicode"
)

// Host is a machine to log in to. What it leaves empty comes from the user's ssh configuration.
type Host struct{ user, name, port string }

// ParseHost reads ssh://[USER@]HOST[:PORT]. Its errors do not quote a password.
func ParseHost(address string) (Host, error) {
	if !strings.HasPrefix(address, "ssh://") {
		return Host{}, errors.New(`it does not begin with "ssh://"`)
	}
	u, err := url.Parse(address)
	if err != nil {
		return Host{}, errors.Unwrap(err)
	}
	h := Host{user: u.User.Username(), name: u.Hostname(), port: u.Port()}
	_, hasPassword := u.User.Password()
	port, badPort := strconv.ParseUint(h.port, 10, 16)
	_, badIP := netip.ParseAddr(h.name)
	isIP := badIP == nil && strings.HasPrefix(u.Host, "[")
	switch {
	case hasPassword:
		return Host{}, errors.New("it has a password; use a key, or let ssh ask for it")
	case u.Path != "" && u.Path != "/", strings.ContainsAny(address, "?#"):
		return Host{}, errors.New("it goes on after the host and port; name the agent's socket with --socket")
	case u.User != nil && !isName(h.user, `@\`):
		return Host{}, fmt.Errorf("%q is not a user's name", h.user)
	case !isIP && strings.Contains(h.name, ":"):
		return Host{}, errors.New("an IPv6 address needs brackets, as in ssh://[2001:db8::1]")
	case !isName(h.name, ":%"), !isIP && strings.Contains(h.name, "%"):
		return Host{}, fmt.Errorf("%q is not a host's name or address", h.name)
	case h.port != "" && (badPort != nil || port == 0):
		return Host{}, fmt.Errorf("the port must be from 1 to 65535, not %s", h.port)
	}
	return h, nil
}

// isName is strict because ssh puts names, unquoted, into the shell command of a ProxyCommand.
func isName(name, alsoAllowed string) bool {
	return name != "" && name[0] != '-' && !strings.HasSuffix(name, `\`) && !strings.ContainsFunc(name, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._-+"+alsoAllowed, r)
	})
}

// String returns the host's name.
func (h Host) String() string { return h.name }

// Command returns a command line that logs in with these options, to show to the user.
func (h Host) Command(options ...string) string {
	words := append([]string{"ssh"}, options...)
	if h.port != "" {
		words = append(words, "-p", h.port)
	}
	if h.user == "" {
		return strings.Join(append(words, h.name), " ")
	}
	return strings.Join(append(words, strings.ReplaceAll(h.user, `\`, `\\`)+"@"+h.name), " ")
}

// args end ssh's options, and name the host.
func (h Host) args() (args []string) {
	if h.user != "" {
		args = append(args, "-l", h.user)
	}
	if h.port != "" {
		args = append(args, "-p", h.port)
	}
	return append(args, "--", h.name)
}
