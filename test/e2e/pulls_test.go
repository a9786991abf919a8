//go:build root

package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/image"
	"podherd/test/internal/node"
)

const bigLayer = 6 << 20

// A brokenRegistry serves an image of two layers. While it has a fault, that gets the requests for the upper one.
type brokenRegistry struct {
	name    string
	healthy image.Registry

	mu     sync.Mutex
	fault  func(w http.ResponseWriter, r *http.Request, layer []byte)
	layers []string // each request for a layer since the last setFault
}

func startBrokenRegistry(n *node.Node, repository string) *brokenRegistry {
	r := new(brokenRegistry)
	server := httptest.NewServer(r)
	n.Cleanup(server.Close)
	r.name = server.Listener.Addr().String() + "/" + repository + ":1"
	both := versioned(n, r.name, repository)
	both.Base, both.Files = both.Files, []image.File{{Path: repository, Mode: 0o644, Data: make([]byte, bigLayer)}}
	n.Must(r.healthy.Put(both))
	return r
}

func (r *brokenRegistry) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	whole := httptest.NewRecorder()
	r.healthy.ServeHTTP(whole, httptest.NewRequestWithContext(req.Context(), http.MethodGet, req.URL.Path, nil))
	upper, resumed := whole.Body.Len() > bigLayer, !slices.Contains([]string{"", "bytes=0-"}, req.Header.Get("Range"))
	r.mu.Lock()
	if strings.Contains(whole.Header().Get("Content-Type"), "layer") {
		r.layers = append(r.layers, fmt.Sprintf("upper=%v resumed=%v", upper, resumed))
	}
	fault := r.fault
	r.mu.Unlock()
	if upper && fault != nil {
		fault(w, req, whole.Body.Bytes())
	} else {
		r.healthy.ServeHTTP(w, req)
	}
}

// setFault returns the requests for layers since the last call.
func (r *brokenRegistry) setFault(fault func(http.ResponseWriter, *http.Request, []byte)) (layers []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	layers, r.layers, r.fault = r.layers, nil, fault
	return layers
}

func TestAPullResumes(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		leases := func() int { return strings.Count(n.Ctr("leases", "list", "--quiet"), "podherd-pull-") }
		collectGarbage := func() {
			n.Ctr("leases", "create", "--id", "nothing")
			n.Ctr("leases", "delete", "--sync", "nothing")
		}

		// The agent dies with one layer unpacked, and half of the next.
		crashed := startBrokenRegistry(n, "crashed")
		crashed.setFault(func(w http.ResponseWriter, r *http.Request, layer []byte) {
			w.Header().Set("Content-Length", strconv.Itoa(len(layer)))
			_, _ = w.Write(layer[:bigLayer/2])
			<-r.Context().Done()
		})
		unpacked := func() int { return strings.Count(n.Ctr("snapshots", "list"), "Committed") }
		n.Wait("the node's own image", func() bool { return strings.Contains(n.Agent.Log(), "imported an image") })
		before := unpacked()
		p := n.Apply(pod("crashed", policy(v1.RestartPolicyNever), app("job", "cat /version", fromImage(crashed.name))))
		n.Wait("half of the image", func() bool { return unpacked() > before && strings.Contains(n.Ctr("content", "active"), "MB") })
		n.Kill(n.Agent)
		collectGarbage()
		crashed.setFault(nil)
		n.StartAgent()
		p.WaitPhase(v1.PodSucceeded)
		wantEqual(n, "the layers asked for after a crash", crashed.setFault(nil), []string{"upper=true resumed=true"})
		wantEqual(n, "leases", leases(), 0)

		// Failures keep what has come, under one lease.
		failed := startBrokenRegistry(n, "failed")
		before = unpacked()
		lowerDone := make(chan struct{})
		failed.setFault(func(w http.ResponseWriter, _ *http.Request, _ []byte) {
			<-lowerDone
			w.WriteHeader(http.StatusBadGateway)
		})
		var pulling sync.WaitGroup
		pulling.Go(func() { _, _ = n.Try(node.Podherd, "image", "pull", failed.name) })
		func() {
			defer close(lowerDone)
			n.Wait("the lower layer", func() bool { return unpacked() > before })
		}()
		pulling.Wait()
		wantCommandError(n, "502", "image", "pull", failed.name)
		wantEqual(n, "leases", leases(), 1)
		collectGarbage()

		// Wrong bytes are not built on.
		failed.setFault(func(w http.ResponseWriter, _ *http.Request, layer []byte) {
			_, _ = w.Write(bytes.Repeat([]byte("x"), len(layer)))
		})
		wantCommandError(n, "unexpected commit digest", "image", "pull", failed.name)
		wantEqual(n, "the layers asked for after a failure", failed.setFault(nil), []string{"upper=true resumed=false"})
		n.CLI("image", "pull", failed.name)
		wantEqual(n, "leases", leases(), 0)

		// Pruning frees what a user's pull left. What a pod's left goes with the pod, or the node would find a leak.
		abandoned := startBrokenRegistry(n, "abandoned")
		abandoned.setFault(func(w http.ResponseWriter, _ *http.Request, _ []byte) { w.WriteHeader(http.StatusBadGateway) })
		wantCommandError(n, "502", "image", "pull", abandoned.name)
		wantEqual(n, "leases", leases(), 1)
		n.CLI("image", "prune")
		wantEqual(n, "leases", leases(), 0)
		n.Apply(pod("abandoned", app("job", "true", fromImage(abandoned.name)))).WaitEvent("Failed", "502")
		wantEqual(n, "leases", leases(), 1)
	})
}

func TestCredentialHelpers(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		n.Setenv("PATH", "/tmp/helpers:"+os.Getenv("PATH"))
		n.Start()
		install := func(name, script string) {
			n.WriteFile("/tmp/helpers/new", "#!/bin/sh\necho "+name+" $1 $(cat) >>/tmp/helpers/calls\n"+script)
			n.Exec("install", "/tmp/helpers/new", "/tmp/helpers/docker-credential-"+name)
		}

		// The registry trades an identity token for access, as a cloud's does, and lets anyone pull "public".
		var images image.Registry
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch bearer := r.Header.Get("Authorization"); {
			case r.URL.Path == "/token" && r.PostFormValue("refresh_token") == "fresh":
				fmt.Fprint(w, `{"access_token": "private"}`)
			case r.URL.Path == "/token" && r.Method == http.MethodGet:
				fmt.Fprint(w, `{"token": "public"}`)
			case bearer == "Bearer private", bearer == "Bearer public" && strings.Contains(r.URL.Path, "/public/"):
				images.ServeHTTP(w, r)
			default:
				w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+r.Host+`/token",service="test"`)
				w.WriteHeader(http.StatusUnauthorized)
			}
		}))
		defer server.Close()
		host := server.Listener.Addr().String()
		private, public := host+"/private:1", host+"/public:1"
		n.Must(images.Put(versioned(n, private, "private")))
		n.Must(images.Put(versioned(n, public, "public")))

		const fresh = `echo '{"Username": "<token>", "Secret": "fresh"}'`
		install("cloud", fresh)
		install("store", "echo the keychain is locked; exit 1")
		n.WriteFile("/tmp/helpers/calls", "")
		writeLogin(n, "helped", v1.SecretTypeDockerConfigJson, `{}, "credsStore": "cloud"`)
		p := n.Apply(versionPod("helped", private, "helped"))
		p.WaitEvent("FailedToRetrieveImagePullSecret", "only the node's own config.json")
		p.WaitEvent("Failed", "no image pull secret or Docker login matches")
		p.Remove()
		p.WaitGone()
		wantEqual(n, "the calls for a Secret", n.ReadFile("/tmp/helpers/calls"), "")

		n.WriteFile(node.DockerConfigDir+"/config.json", `{"credsStore": "store", "credHelpers": {"`+host+`": "cloud"}}`)
		writeLogin(n, "wrong", v1.SecretTypeDockerConfigJson, logins(host, "mistaken"))
		wantRunsVersion(n, "private", versionPod("private", private, "wrong"))
		open := startRegistry(n, "open")
		open.publish("open")
		n.CLI("image", "pull", open.name)
		wantEqual(n, "the calls", n.ReadFile("/tmp/helpers/calls"), "cloud get "+host+"\n")

		n.WriteFile(node.DockerConfigDir+"/config.json", `{"credsStore": "store"}`)
		n.CLI("image", "pull", public)
		n.Apply(versionPod("locked", private)).WaitEvent("Failed", "the keychain is locked")
		n.Wait("the advice", func() bool {
			advice, _ := n.Try(node.Podherd, "why", "locked") // it fails if it finds a problem
			return strings.Contains(strings.Join(strings.Fields(advice), " "), "credential helper failed")
		})
		install("store", fresh)
		n.CLI("image", "pull", private)
	})
}
