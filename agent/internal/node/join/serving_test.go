package join

import (
	"crypto/x509"
	"errors"
	"net"
	"slices"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/state"
	"podherd/agent/internal/state/membership"
)

func TestWhenAServingCertificateIsDue(t *testing.T) {
	issued := time.Now()
	c := &x509.Certificate{NotBefore: issued, NotAfter: issued.Add(100 * time.Hour), DNSNames: []string{"shop"}, IPAddresses: []net.IP{net.ParseIP("2001:db8::1")}}
	for _, want := range []struct {
		due       bool
		age       time.Duration
		addresses []string
	}{
		{false, 69 * time.Hour, []string{"shop", "2001:DB8:0::1", "shop"}},
		{true, 91 * time.Hour, []string{"shop", "2001:db8::1"}},
		{true, 0, []string{"shop", "2001:db8::1", "192.0.2.1"}},
		{true, 0, []string{"shop"}},
	} {
		var addresses []v1.NodeAddress
		for _, a := range want.addresses {
			addresses = append(addresses, v1.NodeAddress{Address: a})
		}
		if isDue(c, hostsOf(addresses), issued.Add(want.age)) != want.due {
			t.Errorf("want %+v", want)
		}
	}
}

func openServingLink(t *testing.T, server *fakeServer, store membership.Store, address string) *Link {
	must(0, store.Save(membership.Membership{Server: server.URL, CA: server.ca.pem(), NodeName: "shop", KubeletConfig: "serverTLSBootstrap: true"},
		server.ca.pair("system:node:shop", -time.Hour, 24*time.Hour)))
	return openLink(t, Config{Store: store, Addresses: func() []v1.NodeAddress { return []v1.NodeAddress{{Address: address}} }})
}

func TestOnlyNewAddressesOrARenewalMakeANewRequest(t *testing.T) {
	server, store := &fakeServer{ca: newAuthority(), verdict: certificatesv1.CertificateDenied}, membership.In(t.TempDir())
	server.start(t)
	renew := func(address string) error {
		return openServingLink(t, server, store, address).serving.renew(t.Context(), []string{address})
	}
	for _, address := range []string{"192.0.2.1", "192.0.2.1", "192.0.2.2"} {
		wantError(t, renew(address), "denied")
	}
	server.verdict = ""
	must(0, errors.Join(renew("192.0.2.1"), renew("192.0.2.1")))
	var first []int
	for _, name := range server.asked {
		first = append(first, slices.Index(server.asked, name))
	}
	if !slices.Equal(first, []int{0, 0, 2, 0, 4}) {
		t.Errorf("the requests are %v", server.asked)
	}

	other := &fakeServer{ca: newAuthority()}
	other.start(t)
	if openServingLink(t, server, store, "").serving.otherCA || !openServingLink(t, other, store, "").serving.otherCA {
		t.Error("the certificate is not tied to its cluster")
	}
}

func TestAWaitEndsWhenTheAddressesChange(t *testing.T) {
	server := &fakeServer{ca: newAuthority(), verdict: "Seen"}
	server.start(t)
	link := openServingLink(t, server, membership.In(t.TempDir()), "192.0.2.2")
	wantError(t, link.serving.renewWhileCurrent(t.Context(), []string{"192.0.2.1"}), "canceled")
}

func TestADamagedOrExpiredServingCertificateIsReplaced(t *testing.T) {
	server := &fakeServer{ca: newAuthority()}
	server.start(t)
	for _, saved := range [][]byte{[]byte("garbled"), server.ca.pair("system:node:shop", -2*time.Hour, -time.Hour)} {
		store := membership.In(t.TempDir())
		must(0, errors.Join(state.Write(store.ServingPath(), saved), state.Write(store.NextServingKeyPath(), []byte("garbled"))))
		link := openServingLink(t, server, store, "shop")
		if link.ServingCertificate() != nil {
			t.Fatal("it is served")
		}
		if must(0, link.serving.renew(t.Context(), []string{"shop"})); link.ServingCertificate() == nil {
			t.Error("the new one is not served")
		}
	}
}
