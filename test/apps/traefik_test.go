//go:build root && apps

package apps

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"podherd/test/internal/image"
	"podherd/test/internal/node"
)

// ingressFiles is the user's copy of the example.
const ingressFiles = "/tmp/ingress"

func TestTraefikRoutesHostNamesWithTLS(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		program, err := image.Programs(map[string]string{"/bin/traefik": programs + "/traefik"})
		n.Must(err)
		traefik := n.Busybox().With("docker.io/library/traefik:v3.7.1", program...)
		traefik.Config.Entrypoint, traefik.Config.Cmd = []string{"traefik"}, nil
		n.AddImages(traefik)
		n.Start()

		n.Must(os.CopyFS(ingressFiles, os.DirFS(examples+"/ingress")))
		browser := newSiteCertificate(n)
		n.CLI("apply", "-f", ingressFiles, "--wait")
		browser.waitFor("http://www.example.com/", "200 home v1")
		browser.waitFor("https://www.example.com/", "200 home v1")
		browser.waitFor("https://www.example.com/api/", "200 api v1")
		browser.waitFor("https://api.example.com/api/", "200 api v1")
		browser.waitFor("http://other.example.com/", "404 404 page not found")
		if said := n.CLI("why", "ingress/site", "-n", "site"); !strings.Contains(said, "is read by traefik. Nothing is wrong.") {
			n.Errorf("why says: %s", said)
		}

		stop := browser.keepAsking("https://www.example.com/", "200 home v")
		for version := 1; version <= 20; version++ {
			editIngressFile(n, "site.yaml", fmt.Sprintf("home v%d}", version), fmt.Sprintf("home v%d}", version+1))
			n.CLI("apply", "-f", ingressFiles+"/site.yaml")
			n.CLI("rollout", "status", "deploy/home", "-n", "site")
			if version == 10 {
				n.Kill(n.Agent)
				browser.waitFor("https://www.example.com/", "200 home v11")
				n.StartAgent()
			}
		}
		browser.waitFor("https://www.example.com/", "200 home v21")
		stop()

		// Traefik's informers have had to list again since the restart.
		browser = newSiteCertificate(n)
		editIngressFile(n, "routes.yaml", "host: api.example.com", "host: other.example.com")
		n.CLI("apply", "-f", ingressFiles)
		browser.waitFor("https://www.example.com/", "200 home v21")
		browser.waitFor("http://other.example.com/api/", "200 api v1")
		browser.waitFor("http://api.example.com/api/", "404 404 page not found")

		// A Service can ask Traefik to balance by itself, from the EndpointSlices. A headless one must.
		editIngressFile(n, "site.yaml", "kind: Service\nmetadata: {name: api, namespace: site}\nspec:", `kind: Service
metadata: {name: direct, namespace: site, annotations: {traefik.ingress.kubernetes.io/service.nativelb: "false"}}
spec:
  clusterIP: None`)
		editIngressFile(n, "site.yaml", "api v1", "api v2")
		editIngressFile(n, "routes.yaml", "{name: api,", "{name: direct,")
		n.CLI("apply", "-f", ingressFiles, "--wait")
		browser.waitFor("https://www.example.com/api/", "200 api v2")

		if log := n.CLI("logs", "deploy/traefik", "-n", "traefik"); strings.Contains(log, "forbidden") || strings.Contains(log, "ingress status") {
			n.Errorf("Traefik was refused something:\n%s", log)
		}
	})
}

func editIngressFile(n *node.Node, name, old, with string) {
	n.Helper()
	text := n.ReadFile(ingressFiles + "/" + name)
	if !strings.Contains(text, old) {
		n.Fatalf("%s has no %q", name, old)
	}
	n.WriteFile(ingressFiles+"/"+name, strings.ReplaceAll(text, old, with))
}

// siteClient finds every name at the node's address, and trusts one certificate.
type siteClient struct {
	*node.Node
	client *http.Client
}

// newSiteCertificate puts a new certificate into the example's Secret, as the guide does.
func newSiteCertificate(n *node.Node) siteClient {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	n.Must(err)
	template := &x509.Certificate{DNSNames: []string{"www.example.com", "api.example.com"}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0)}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	n.Must(err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	n.Must(err)
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})
	n.WriteFile("/tmp/fullchain.pem", string(certificate))
	n.WriteFile("/tmp/privkey.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
	n.WriteFile(ingressFiles+"/site-tls.yaml", n.Exec(node.KubectlProgram,
		"create", "secret", "tls", "site-tls", "-n", "site", "--cert", "/tmp/fullchain.pem", "--key", "/tmp/privkey.pem", "--dry-run=client", "-o", "yaml"))

	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(certificate)
	transport := &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: trusted}, MaxIdleConnsPerHost: 8,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			_, port, _ := net.SplitHostPort(address)
			return new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(n.IP, port))
		},
	}
	n.Cleanup(transport.CloseIdleConnections)
	return siteClient{n, &http.Client{Transport: transport, Timeout: node.Timeout}}
}

// ask returns the code and the page, or the error.
func (c siteClient) ask(url string) string {
	response, err := c.client.Get(url)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(response.StatusCode, " ", strings.TrimSpace(string(page)))
}

func (c siteClient) waitFor(url, want string) {
	c.Helper()
	got := ""
	defer func() {
		if got != want {
			log, _ := c.Try(node.Podherd, "logs", "deploy/traefik", "-n", "traefik", "--tail", "30")
			c.Logf("the last answer: %s\nTraefik's log:\n%s", got, log)
		}
	}()
	c.Wait(url+" to answer "+want, func() bool { got = c.ask(url); return got == want })
}

// keepAsking sends steady traffic until stop is called. Each answer must begin with want.
func (c siteClient) keepAsking(url, want string) (stop func()) {
	const clients = 4
	ctx, cancel := context.WithCancel(c.Context())
	var running sync.WaitGroup
	for range clients {
		running.Go(func() {
			asked := 0
			for tick := time.Tick(20 * time.Millisecond); ctx.Err() == nil; <-tick {
				asked++
				if got := c.ask(url); !strings.HasPrefix(got, want) {
					c.Errorf("request %d was lost: %s", asked, got)
					return
				}
			}
			c.Logf("a client had %d answers", asked)
		})
	}
	stop = func() { cancel(); running.Wait() }
	c.Cleanup(stop)
	return stop
}
