package sshtunnel

import (
	"strings"
	"testing"
)

func TestHostBecomesArguments(t *testing.T) {
	for address, want := range map[string]string{
		"ssh://box":                    "-- box",
		"ssh://My_Box/":                "-- My_Box",
		"ssh://ann@box.example:2222":   "-l ann -p 2222 -- box.example",
		"ssh://ann@corp.example@box":   "-l ann@corp.example -- box",
		"ssh://CORP%5Cann@box":         `-l CORP\ann -- box`,
		"ssh://[2001:db8::1]:22":       "-p 22 -- 2001:db8::1",
		"ssh://root@[fe80::1%25eth0]/": "-l root -- fe80::1%eth0",
	} {
		host, err := ParseHost(address)
		if got := strings.Join(host.args(), " "); err != nil || got != want {
			t.Errorf("%s gives %q, %v; want %q", address, got, err, want)
		}
	}
}

func TestBadHostsAreRefused(t *testing.T) {
	for _, address := range []string{
		"", "box", "tcp://box", "ssh://", "ssh://ann@", "ssh://@box", "ssh://-v", "ssh://-v@box", "ssh://a;b", "ssh://$(id)", "ssh://a%60id%60@box",
		"ssh://a%20b@box", "ssh://a%5C@box", "ssh://a%25h", "ssh://box:0", "ssh://box:65536", "ssh://box:x", "ssh://2001:db8::1", "ssh://[fe80::1%25$(id)]",
		"ssh://box/run/podherd.sock", "ssh://box?x", "ssh://ann:hunter2@box", "ssh://ann:hunter2@bo x",
	} {
		if host, err := ParseHost(address); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gives %q, %v", address, host.args(), err)
		}
	}
}
