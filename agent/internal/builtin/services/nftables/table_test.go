package nftables

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"sigs.k8s.io/knftables"
)

func TestAnUpdateWritesOnlyWhatDiffers(t *testing.T) {
	cfg, ports := Config{Bridge: "br0", DNS: netip.MustParseAddrPort("10.96.0.10:1053")}, []Port(nil)
	for i := range 50 {
		ports = append(ports, Port{
			Name: fmt.Sprint("default/s", i), Protocol: "TCP", Cluster: netip.MustParseAddrPort(fmt.Sprintf("10.96.1.%d:80", i)),
			Endpoints: []netip.AddrPort{netip.MustParseAddrPort(fmt.Sprintf("10.86.1.%d:80", i))},
		})
	}
	before, tx := cfg.render(ports, nil), knftables.NewFake(knftables.IPv4Family, "t").NewTransaction()
	if write(tx, before, cfg.render(ports, nil)); tx.NumOperations() > 0 {
		t.Fatalf("without a change:\n%s", tx)
	}
	ports[7].Endpoints = []netip.AddrPort{netip.MustParseAddrPort("10.86.2.2:80")}
	if write(tx, before, cfg.render(ports, nil)); tx.NumOperations() == 0 {
		t.Fatal("the change is not written")
	}
	for line := range strings.Lines(tx.String()) {
		if !strings.Contains(line, "default/s7") {
			t.Errorf("unrelated: %s", line)
		}
	}
}
