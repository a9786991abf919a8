package network

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/containernetworking/cni/libcni"
	cnitypes "github.com/containernetworking/cni/pkg/types/100"
)

func TestReadyNeedsTheConfigurationAndThenItsPlugin(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		changed := make(chan struct{})
		n := newNetwork(Config{AddOn: true, ConfDir: filepath.Join(dir, "net.d"), BinDirs: []string{dir}, Changed: func() { changed <- struct{}{} }})
		n.checkAddOn()
		n.maintainer.Go(n.followAddOn)
		defer n.Close()
		for _, step := range []struct{ reason, file, text string }{
			{"no CNI configuration", "net.d/10.conf", `{"cniVersion": "1.0.0", "name": "pods", "type": "late"}`},
			{`plugin "late"`, "late", ""},
		} {
			if got := fmt.Sprint(n.Ready()); !strings.Contains(got, step.reason) {
				t.Errorf("got %s, want %s", got, step.reason)
			}
			path := filepath.Join(dir, step.file)
			if os.MkdirAll(filepath.Dir(path), 0o700) != nil || os.WriteFile(path, []byte(step.text), 0o600) != nil {
				t.Fatal("cannot write", path)
			}
			<-changed
		}
		if err := n.Ready(); err != nil {
			t.Error(err)
		}
	})
}

func TestPodAddressesBeginWithTheNodesFamily(t *testing.T) {
	result := &cnitypes.Result{CNIVersion: "1.0.0", Interfaces: []*cnitypes.Interface{{Name: "net1"}, {Name: podInterface}}}
	for i, ip := range []string{"192.0.2.9", "2001:db8::2", "192.0.2.2", "192.0.2.3"} {
		result.IPs = append(result.IPs, &cnitypes.IPConfig{Interface: new(min(i, 1)), Address: net.IPNet{IP: net.ParseIP(ip)}})
	}
	for host, want := range map[string]string{"192.0.2.1": "[192.0.2.2 2001:db8::2] <nil>", "2001:db8::1": "[2001:db8::2 192.0.2.2] <nil>"} {
		n := newNetwork(Config{AddOn: true})
		n.hostIP.Store(new(netip.MustParseAddr(host)))
		if got := fmt.Sprint(n.addressesIn(result, &libcni.NetworkConfigList{})); got != want {
			t.Errorf("on %s: got %s, want %s", host, got, want)
		}
	}
}

func TestBandwidthAnnotations(t *testing.T) {
	for value, want := range map[string]string{"1M": `{"egressRate":1000000,"egressBurst":4294967295}`, "10": "from 1k to 1P", "fast": "from 1k to 1P"} {
		limits, err := bandwidthOf(map[string]string{"kubernetes.io/egress-bandwidth": value})
		if text, _ := json.Marshal(limits); !strings.Contains(fmt.Sprint(string(text), err), want) {
			t.Errorf("%s: got %s and %v", value, text, err)
		}
	}
}
