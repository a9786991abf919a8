package join

import (
	"encoding/base64"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"podherd/agent/internal/state"
	"podherd/agent/internal/state/membership"
)

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got the error %v, want one with %q", err, want)
	}
}

func anySettings(membership.Settings) error { return nil }

func joinWith(t *testing.T, store membership.Store, r Request) error {
	return Join(t.Context(), store, r, anySettings)
}

func TestJoinRefusesSettingsThatWouldStopTheAgent(t *testing.T) {
	store := membership.In(t.TempDir())
	err := Join(t.Context(), store, (&fakeServer{ca: newAuthority()}).start(t), func(s membership.Settings) error { return fmt.Errorf("%d pods", s.MaxPods) })
	if wantError(t, err, "kubelet-config cannot be used: 7 pods"); must(store.Load()) != nil {
		t.Error("the node has joined")
	}
}

func TestARefusedJoinSaysWhyAndChangesNothing(t *testing.T) {
	ca, other := newAuthority(), newAuthority()
	impatient := func(r *Request) { r.Timeout = time.Second }
	for _, c := range []struct {
		want       string
		server     *fakeServer
		change     func(*Request)
		sendsToken bool
	}{
		{want: "must be HOST:PORT", change: func(r *Request) { r.Address = testToken }},
		{want: "--token must be", change: func(r *Request) { r.Token += "x" }},
		{want: "hash is missing", change: func(r *Request) { r.CAHashes = nil }},
		{want: "64 hexadecimal digits", change: func(r *Request) { r.CAHashes = []string{"sha256:12"} }},
		{want: "cannot name a Node", change: func(r *Request) { r.NodeName = "Shop_1" }},
		{want: `no token with the ID "zzzzzz"`, change: func(r *Request) { r.Token, r.Timeout = "zzzzzz.0123456789abcdef", time.Millisecond }},
		{want: "the token is wrong", change: func(r *Request) { r.Token = "abcdef.aaaaaaaaaaaaaaaa" }},
		{want: "CA does not match", change: func(r *Request) { r.CAHashes = []string{other.pin()} }},
		{want: "does not vouch for the server", server: &fakeServer{serving: other.pair("api", -time.Hour, time.Hour), extraCA: other.pem()}},
		{want: "behind the API server's", server: &fakeServer{clockAhead: time.Hour}},
		{want: "by this machine's clock", server: &fakeServer{serving: ca.pair("api", time.Hour, 2*time.Hour)}},
		{want: `the name "shop" is in use`, server: &fakeServer{nodeReady: v1.ConditionTrue}, sendsToken: true},
		{want: "denied the node's certificate request csr-1 (Policy: no)", server: &fakeServer{verdict: certificatesv1.CertificateDenied}, sendsToken: true},
		{want: "could not sign", server: &fakeServer{verdict: certificatesv1.CertificateFailed}, sendsToken: true},
		{want: "was not approved in time", server: &fakeServer{verdict: "Seen"}, change: impatient, sendsToken: true},
		{want: "approved, but not signed", server: &fakeServer{verdict: certificatesv1.CertificateApproved}, change: impatient, sendsToken: true},
	} {
		t.Run(c.want, func(t *testing.T) {
			t.Parallel()
			if c.server == nil {
				c.server = &fakeServer{}
			}
			c.server.ca = ca
			request, dir := c.server.start(t), t.TempDir()
			if c.change != nil {
				c.change(&request)
			}
			err := joinWith(t, membership.In(dir), request)
			wantError(t, err, c.want)
			if tokens, _ := c.server.seen(); tokens > 0 != c.sendsToken || strings.Contains(err.Error(), "0123456789abcdef") {
				t.Errorf("the token was sent %d times, and the error is: %v", tokens, err)
			}
			if left := must(os.ReadDir(dir)); len(left) > 0 {
				t.Errorf("the state folder has %v", left)
			}
		})
	}
}

func TestAJoinThatCannotBeSavedLeavesNoKey(t *testing.T) {
	dir := t.TempDir()
	store := membership.In(dir)
	must(0, os.MkdirAll(store.Dir+"/membership.json"+state.Draft+"/in-the-way", 0o700))
	wantError(t, joinWith(t, store, (&fakeServer{ca: newAuthority()}).start(t)), "membership.json")
	if left := must(os.ReadDir(dir)); len(left) > 0 {
		t.Errorf("the state folder has %v", left)
	}
}

func TestJoinNamesAServerThatIsAway(t *testing.T) {
	server := &fakeServer{ca: newAuthority()}
	request := server.start(t)
	server.Close()
	wantError(t, joinWith(t, membership.In(t.TempDir()), request), "cannot reach the API server at "+server.URL)
}

func TestTheTokenFollowsNoRedirect(t *testing.T) {
	elsewhere := &fakeServer{ca: newAuthority()}
	elsewhere.start(t)
	server := &fakeServer{ca: elsewhere.ca, redirect: elsewhere.URL}
	wantError(t, joinWith(t, membership.In(t.TempDir()), server.start(t)), "answers with an error")
	if tokens, _ := elsewhere.seen(); tokens > 0 {
		t.Error("the other server got the token")
	}
}

func openLink(t *testing.T, cfg Config) *Link {
	t.Helper()
	cfg.Logger, cfg.Usable = slog.New(slog.DiscardHandler), anySettings
	link, err := Open(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(link.Client.Close)
	return link
}

func reasons(t *testing.T, link *Link) string {
	var all []string
	for _, p := range link.Check(t.Context()) {
		all = append(all, p.Reason)
	}
	return strings.Join(all, " ")
}

func TestOnlyAnExpiredCertificateLetsANodeJoinAgain(t *testing.T) {
	server, foreign := &fakeServer{ca: newAuthority(), nodeReady: v1.ConditionUnknown}, &fakeServer{ca: newAuthority()}
	request, store := server.start(t), membership.In(t.TempDir())
	must(0, joinWith(t, store, request))
	if mode := must(os.Stat(store.ClientPath())).Mode(); mode != 0o600 {
		t.Errorf("the key's mode is %v", mode)
	}
	wantError(t, joinWith(t, store, request), "has already joined")

	must(0, store.SaveClient(server.ca.pair("system:node:shop", -2*time.Hour, -time.Hour)))
	if got := reasons(t, openLink(t, Config{Store: store})); got != "CredentialExpired" {
		t.Errorf("the problems are %q", got)
	}
	wantError(t, joinWith(t, store, foreign.start(t)), "has already joined")
	must(0, joinWith(t, store, request))
	if link := openLink(t, Config{Store: store}); reasons(t, link) != "" || link.Membership.KubeletConfig != "maxPods: 7" {
		t.Errorf("the problems are %q, and the membership is %+v", reasons(t, link), link.Membership)
	}
	_, err := Open(Config{Store: store, NodeName: "other"})
	wantError(t, err, `that of Node "shop", but this node is named "other"`)
	_, err = Open(Config{Store: store, Kubeconfig: "/kubelet.conf"})
	wantError(t, err, "drop --kubeconfig")
}

func TestARenewedCertificateIsUsedAtOnce(t *testing.T) {
	server := &fakeServer{ca: newAuthority(), nodeReady: v1.ConditionUnknown}
	request, store := server.start(t), membership.In(t.TempDir())
	must(0, joinWith(t, store, request))
	must(0, store.SaveClient(server.ca.pair("system:node:shop", -23*time.Hour, time.Hour)))
	link := openLink(t, Config{Store: store})
	if got := reasons(t, link); got != "CredentialExpiring" { // which opens a connection
		t.Errorf("the problems are %q", got)
	}
	_, old := server.seen()
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { link.Run(t.Context(), func(why string) { t.Error(why) }) })
	for until := time.Now().Add(time.Minute); reasons(t, link) != ""; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(until) {
			t.Fatalf("the problems are still %q", reasons(t, link))
		}
	}
	if _, now := server.seen(); !now.NotAfter.After(old.NotAfter) || string(now.RawSubjectPublicKeyInfo) == string(old.RawSubjectPublicKeyInfo) {
		t.Error("the server still sees the old certificate, or the old key")
	}
}

func TestAKubeconfigsCertificateIsRenewedByAnyOfItsCAs(t *testing.T) {
	next, unnamed := newAuthority(), newAuthority()
	server, dir := &fakeServer{ca: newAuthority(), extraCA: next.pem(), signer: &next}, t.TempDir()
	server.start(t)
	must(0, os.WriteFile(dir+"/client.pem", server.ca.pair("system:node:shop", -23*time.Hour, time.Hour), 0o600))
	open := func(server *fakeServer) *Link {
		must(0, os.WriteFile(dir+"/kubeconfig", []byte(server.kubeconfig("client-certificate: client.pem, client-key: client.pem")), 0o600))
		return openLink(t, Config{Store: membership.In(dir), Kubeconfig: dir + "/kubeconfig"})
	}
	isRenewed := func(link *Link) bool { return time.Until(link.Describe().Expires) > 2*time.Hour }
	link := open(server)
	must(0, link.renew(t.Context()))
	if must(0, link.reread(nil)); !isRenewed(link) {
		t.Error("the certificate from the cluster's next CA is not in use")
	}

	changed := &fakeServer{ca: server.ca, extraCA: next.pem(), signer: &unnamed}
	changed.start(t)
	if wantError(t, open(changed).renew(t.Context()), "a CA that the kubeconfig does not name"); !isRenewed(open(changed)) {
		t.Error("a certificate that is of no use has replaced the renewed one")
	}

	foreign := &fakeServer{ca: unnamed}
	if foreign.start(t); isRenewed(open(foreign)) {
		t.Error("one cluster's certificate is used for another")
	}
}

func TestRenewalsAreSpreadLateInTheLife(t *testing.T) {
	ca, times := newAuthority(), map[time.Duration]bool{}
	for range 50 {
		both := ca.pair("node", 0, 100*time.Hour)
		c := must(newCredential(&rest.Config{TLSClientConfig: rest.TLSClientConfig{CertData: both, KeyData: both}})).certificate
		age := renewalTime(c).Sub(c.NotBefore).Round(time.Hour)
		if times[age] = true; age < 70*time.Hour || age > 90*time.Hour {
			t.Fatalf("a certificate of 100 h is renewed after %v", age)
		}
	}
	if len(times) < 5 {
		t.Errorf("renewals happen only at %v", times)
	}
}

func TestEachKindOfKubeconfigIsUsedAndReadAgain(t *testing.T) {
	server, dir := &fakeServer{ca: newAuthority(), nodeReady: v1.ConditionTrue}, t.TempDir()
	server.start(t)
	write := func(name, text string) { must(0, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o700)) }
	both := server.ca.pair("system:node:shop", -time.Hour, 24*time.Hour)
	write("client.pem", string(both))
	write("token", "system:node:from-file")
	write("plugin", `#!/bin/sh
echo '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "system:node:from-plugin"}}'`)
	cfg := Config{Store: membership.In(dir), Kubeconfig: dir + "/kubeconfig", Hostname: "host"}
	write("kubeconfig", server.kubeconfig("client-certificate: client.pem, client-key: client.pem"))
	link := openLink(t, cfg)
	if m := link.Membership; m.NodeName != "shop" || m.CA != server.ca.pem() || m.KubeletConfig != "maxPods: 7" {
		t.Fatalf("the membership is %+v", m)
	}
	for user, want := range map[string]string{
		fmt.Sprintf("client-certificate-data: %[1]s, client-key-data: %[1]s", base64.StdEncoding.EncodeToString(both)): "[]",
		`token: "system:node:shop"`: "[]",
		"tokenFile: token":          `that of Node "from-file"`,
		"exec: {apiVersion: client.authentication.k8s.io/v1, command: ./plugin, interactiveMode: Never}": `that of Node "from-plugin"`,
	} {
		write("kubeconfig", server.kubeconfig(user))
		must(0, link.reread(func(why string) { t.Error(why) }))
		if got := fmt.Sprint(link.Check(t.Context())); !strings.Contains(got, want) {
			t.Errorf("with %s, the problems are %s", user, got)
		}
	}

	write("client.pem", string(server.ca.pair("system:node:other", -time.Hour, time.Hour)))
	write("kubeconfig", server.kubeconfig("client-certificate: client.pem, client-key: client.pem"))
	wantError(t, link.reread(nil), `that of Node "other"`)
	write("kubeconfig", "")
	wantError(t, link.reread(nil), "no current context")
	write("kubeconfig", strings.Replace(server.kubeconfig("token: x"), server.URL, server.URL+"/moved", 1))
	var reopened bool
	if must(0, link.reread(func(string) { reopened = true })); !reopened {
		t.Error("another server did not reopen the link")
	}
}
