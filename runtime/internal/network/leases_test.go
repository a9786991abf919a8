package network

import (
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
)

func wantLease(t *testing.T, l *leases, uid, want string) {
	t.Helper()
	address, err := l.allocate(uid)
	if err != nil && !strings.Contains(err.Error(), want) || err == nil && address.String() != want {
		t.Fatalf("%s got %v (%v), want %s", uid, address, err, want)
	}
}

func TestLeasesAreRoundRobinAndSurviveARestart(t *testing.T) {
	dir, subnet := t.TempDir(), netip.MustParsePrefix("10.9.0.8/29")
	l := &leases{dir: dir, subnet: subnet}
	wantLease(t, l, "a", "10.9.0.10")
	wantLease(t, l, "b", "10.9.0.11")
	if err := l.release("a"); err != nil {
		t.Fatal(err)
	}
	wantLease(t, l, "c", "10.9.0.12")

	l = &leases{dir: dir, subnet: subnet}
	wantLease(t, l, "d", "10.9.0.13")
	wantLease(t, l, "e", "10.9.0.14")
	wantLease(t, l, "f", "10.9.0.10")
	wantLease(t, l, "g", "no IP addresses available in the pod subnet 10.9.0.8/29")
	for _, uid := range []string{"b", "b", "never attached"} {
		if err := l.release(uid); err != nil {
			t.Fatal(err)
		}
	}
	wantLease(t, l, "g", "10.9.0.11")
}

func TestAFreedAddressIsNotReusedAtOnceAfterARestart(t *testing.T) {
	dir, subnet := t.TempDir(), netip.MustParsePrefix("10.9.0.8/29")
	for _, want := range []string{"10.9.0.10", "10.9.0.11", "10.9.0.12", "10.9.0.13", "10.9.0.14", "10.9.0.10"} {
		l := &leases{dir: dir, subnet: subnet}
		wantLease(t, l, "brief", want)
		if err := l.release("brief"); err != nil {
			t.Fatal(err)
		}
	}
}

func TestLeaseFilesAreLoaded(t *testing.T) {
	l := &leases{dir: t.TempDir(), subnet: netip.MustParsePrefix("10.9.0.0/30")}
	for name, text := range map[string]string{"10.9.0.2": "", "10.200.0.7": "of-another-subnet\r\neth0", "lock": "", "last_reserved_ip.0": "10.9.0.2"} {
		if err := os.WriteFile(filepath.Join(l.dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	wantLease(t, l, "a", "10.9.0.2")
	wantLease(t, l, "b", "no IP addresses available")
	if err := l.release("of-another-subnet"); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(filepath.Join(l.dir, "10.200.0.7")); err == nil {
		t.Error("a released lease is still on disk")
	}
}

func TestPodsThatStartTogetherGetDifferentAddresses(t *testing.T) {
	l := &leases{dir: t.TempDir(), subnet: netip.MustParsePrefix("10.9.0.0/26")}
	var all sync.WaitGroup
	for i := range 61 {
		all.Go(func() {
			if _, err := l.allocate(strconv.Itoa(i)); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	wantLease(t, &leases{dir: l.dir, subnet: l.subnet}, "one too many", "no IP addresses available")
}
