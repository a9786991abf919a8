package node

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// listFlag takes items separated by commas, and may be repeated.
type listFlag struct {
	add   func(item string) error
	given []string
}

func (l *listFlag) String() string { return strings.Join(l.given, ",") }
func (l *listFlag) Type() string   { return "list" }

func (l *listFlag) Set(text string) error {
	for _, item := range strings.FieldsFunc(text, func(r rune) bool { return r == ',' }) {
		if err := l.add(strings.TrimSpace(item)); err != nil {
			return err
		}
		l.given = append(l.given, item)
	}
	return nil
}

func parseLabel(text string) (key, value string, err error) {
	key, value, _ = strings.Cut(text, "=")
	if errs := slices.Concat(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)); len(errs) > 0 {
		err = fmt.Errorf("%q is not KEY=VALUE: %s", text, errs[0])
	}
	return key, value, err
}

func parseTaint(text string) (v1.Taint, error) {
	label, effect, _ := strings.Cut(text, ":")
	key, value, err := parseLabel(label)
	if !slices.Contains([]string{"NoSchedule", "PreferNoSchedule", "NoExecute"}, effect) {
		err = fmt.Errorf("%q must end in :NoSchedule, :PreferNoSchedule or :NoExecute", text)
	}
	return v1.Taint{Key: key, Value: value, Effect: v1.TaintEffect(effect)}, err
}

// loopbackFlag takes an address on loopback, or "" for none.
type loopbackFlag struct{ address *netip.AddrPort }

func (l loopbackFlag) Type() string { return "address" }

func (l loopbackFlag) String() string {
	if !l.address.IsValid() {
		return ""
	}
	return l.address.String()
}

func (l loopbackFlag) Set(text string) error {
	address, err := netip.ParseAddrPort(text)
	if text != "" && (err != nil || !address.Addr().IsLoopback() || address.Addr().Zone() != "") {
		return errors.New(`it must be a loopback address and a port, such as 127.0.0.1:7443, or "" for none; from another machine, use an SSH tunnel`)
	}
	*l.address = address
	return nil
}
