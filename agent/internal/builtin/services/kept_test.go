package services

import (
	"net/netip"
	"testing"
)

func TestWhichListenersKeepTheirAddress(t *testing.T) {
	for at, want := range map[string]bool{
		"127.0.0.53:53": true, "127.0.0.1:53": true, "127.0.1.1:53": true, "192.168.122.1:53": true, "127.0.0.2:80": true,
		"0.0.0.0:53": false, "192.0.2.10:53": false, "127.0.0.1:80": false, "127.0.1.1:80": false, "192.168.122.1:80": false,
	} {
		if got := keepsAddress(externalPort{"UDP", netip.MustParseAddrPort(at)}, "192.0.2.10"); got != want {
			t.Errorf("%s: got %v", at, got)
		}
	}
}
