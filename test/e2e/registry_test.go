//go:build root

package e2e

import (
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	oci "github.com/opencontainers/image-spec/specs-go/v1"
	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/image"
	"podherd/test/internal/node"
)

const (
	// privateHost is not "localhost", whose certificate goes unchecked. The
	// certificate of httptest, which is its own CA, covers the name.
	privateHost = "registry.example.com:5443"
	password    = "open-sesame"
	htpasswd    = "ann:$2b$04$g/WRtyfUbwvtxvDQVUwnK.D0MEBvyzSgUh3jA82PaHcPh.wIATBx2\n"
	certsDir    = "/etc/containerd/certs.d/"
)

// startPrivateRegistry runs the reference registry server, with TLS and a password.
func startPrivateRegistry(n *node.Node) (push func(repository string, images ...image.Image) (digest string)) {
	const dir = "/tmp/registry"
	lender := httptest.NewTLSServer(nil)
	lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	n.Must(err)
	n.WriteFile(dir+"/key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	n.WriteFile(dir+"/ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw})))
	n.WriteFile(dir+"/htpasswd", htpasswd)
	n.WriteFile(dir+"/config.yml", strings.ReplaceAll(`version: 0.1
storage: {filesystem: {rootdirectory: DIR/data}}
auth: {htpasswd: {realm: test, path: DIR/htpasswd}}
http: {addr: "127.0.0.1:5443", tls: {certificate: DIR/ca.pem, key: DIR/key.pem}}
`, "DIR", dir))
	n.WriteFile("/etc/hosts", n.ReadFile("/etc/hosts")+"127.0.0.1 registry.example.com untrusted.example.com docker.example.com\n")
	for _, host := range []string{privateHost, "docker.example.com:5443"} {
		n.WriteFile(certsDir+host+"/hosts.toml", `ca = "`+dir+`/ca.pem"`)
	}
	server := exec.Command("docker-registry", "serve", dir+"/config.yml")
	n.Must(server.Start())
	n.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
	n.Wait("the registry", func() bool {
		resp, err := lender.Client().Get("https://127.0.0.1:5443/v2/")
		return err == nil && resp.Body.Close() == nil
	})
	return func(repository string, images ...image.Image) string {
		sum, err := image.Push(lender.Client(), "https://ann:"+password+"@127.0.0.1:5443/v2/"+repository, "1", images...)
		if err != nil {
			n.Error(err)
		}
		return sum.String()
	}
}

// versioned is an image whose /version holds the text.
func versioned(n *node.Node, name, version string) image.Image {
	small := n.Busybox().With(name, image.File{Path: "version", Mode: 0o644, Data: []byte(version + "\n")})
	small.Files = slices.DeleteFunc(small.Files, func(f image.File) bool { // most of the time to unpack goes on the links
		return f.Link != "" && !slices.Contains([]string{"bin/sh", "bin/cat", "bin/sleep", "bin/true"}, f.Path)
	})
	return small
}

func foreign(n *node.Node, name string) image.Image {
	other := versioned(n, name, "foreign")
	other.Arch = "s390x"
	return other
}

func logins(registry, password string) string {
	return fmt.Sprintf(`{%q: {"auth": %q}}`, registry, base64.StdEncoding.EncodeToString([]byte("ann:"+password)))
}

// writeLogin returns once the agent has the Secret.
func writeLogin(n *node.Node, name string, kind v1.SecretType, logins string) {
	key := v1.DockerConfigKey
	if kind == v1.SecretTypeDockerConfigJson {
		key, logins = v1.DockerConfigJsonKey, `{"auths": `+logins+`}`
	}
	n.WriteFile(node.ManifestDir+"/login-"+name+".yaml", fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %s}, type: %s, stringData: {%s: %q}}", name, kind, key, logins))
	n.Wait("the secret", func() bool { return strings.Contains(n.CLI("get", "manifests"), "secret/default/"+name) })
}

func versionPod(name, image string, secrets ...string) *v1.Pod {
	p := pod(name, app("job", "cat /version", fromImage(image), pullPolicy(v1.PullAlways)))
	for _, secret := range secrets {
		p.Spec.ImagePullSecrets = append(p.Spec.ImagePullSecrets, v1.LocalObjectReference{Name: secret})
	}
	return p
}

func wantRunsVersion(n *node.Node, want string, spec *v1.Pod) *node.Pod {
	n.Helper()
	p := finish(n, spec)
	wantLogs(n, want+"\n", spec.Name)
	return p
}

func wantCommandError(n *node.Node, pattern string, argv ...string) {
	n.Helper()
	_, err := n.Try(node.Podherd, argv...)
	wantMatch(n, fmt.Sprint(err), pattern)
}

func TestPrivateRegistry(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		push := startPrivateRegistry(n)
		sum := push("shop/web", foreign(n, ""), versioned(n, "", "web"))
		writeLogin(n, "good", v1.SecretTypeDockerConfigJson, logins(privateHost+"/shop", password))
		writeLogin(n, "wrong", v1.SecretTypeDockerConfigJson, logins(privateHost, "mistaken"))
		writeLogin(n, "legacy", v1.SecretTypeDockercfg, logins("https://*.example.com:5443/v1/", password))
		n.WriteFile(node.DockerConfigDir+"/config.json", `{"credHelpers": {"`+privateHost+`": "absent"}, "auths": `+logins("docker.example.com:5443", password)+`}`)
		const web = privateHost + "/shop/web"

		n.Case("each secret is tried, and an index gives this node's image", func(n *node.Node) {
			p := wantRunsVersion(n, "web", versionPod("tagged", web+":1", "absent", "wrong", "good"))
			p.WaitEvent("FailedToRetrieveImagePullSecret", "(absent)")
			wantEqual(n, "the image's ID", p.State().Container("job").ImageID, web+"@"+sum)
			stranger := n.Apply(versionPod("stranger", web+":1", "late"))
			stranger.WaitEvent("Failed", "no image pull secret or Docker login matches")
			stranger.WaitEvent("Failed", `credential helper "docker-credential-absent" gave no login`)
			writeLogin(n, "late", v1.SecretTypeDockerConfigJson, logins(privateHost, password))
			stranger.WaitFor("its image", func(s node.State) bool { return s.Container("job").ImageID != "" })
			n.Apply(versionPod("mistaken", web+":1", "wrong")).WaitEvent("Failed", "401 Unauthorized")
			wantEqual(n, "a password in the log", strings.Contains(n.Agent.Log()+n.CLI("get", "events"), password), false)
		})

		n.Case("a digest, and the older kind of secret", func(n *node.Node) {
			pinned := push("pinned", versioned(n, "", "first"))
			push("pinned", versioned(n, "", "second"))
			wantRunsVersion(n, "first", versionPod("pinned", privateHost+"/pinned@"+pinned, "legacy"))
		})

		n.Case("Docker's logins serve pods and the command", func(n *node.Node) {
			wantMatch(n, n.CLI("image", "pull", "docker.example.com:5443/shop/web:1"), `\Apulled docker.example.com:5443/shop/web:1 \(.*iB\)\n\z`)
			wantRunsVersion(n, "web", versionPod("shared", "docker.example.com:5443/shop/web:1"))
			push("lone", foreign(n, ""))
			wantCommandError(n, "image is for linux/s390x", "image", "pull", "docker.example.com:5443/lone:1")
			other := foreign(n, "")
			other.Arch = "ppc64le"
			push("others", foreign(n, ""), other)
			wantCommandError(n, "image is for linux/s390x, linux/ppc64le", "image", "pull", "docker.example.com:5443/others:1")
			wantCommandError(n, "unknown authority", "image", "pull", "untrusted.example.com:5443/shop/web:1")
		})

		n.Case("what containerd would run is run, whatever its labels", func(n *node.Node) {
			const host = "docker.example.com:5443/"
			mislabelled := foreign(n, "")
			mislabelled.ListedAs = &oci.Platform{OS: "linux", Architecture: runtime.GOARCH}
			push("mislabelled", foreign(n, ""), mislabelled)
			wantRunsVersion(n, "foreign", versionPod("mislabelled", host+"mislabelled:1"))

			variant := versioned(n, "saved:1", "variant")
			variant.Variant = "v2"
			push("variant", variant)
			wantRunsVersion(n, "variant", versionPod("variant", host+"variant:1"))
			n.Must(image.WriteDockerArchive("/tmp/variant.tar", variant))
			wantMatch(n, n.CLI("image", "import", "/tmp/variant.tar"), "^imported .*saved:1")

			push("data", foreign(n, ""))
			reader := pod("data", app("job", "cat /data/version"))
			reader.Spec.Volumes = append(reader.Spec.Volumes, v1.Volume{Name: "data", VolumeSource: v1.VolumeSource{Image: &v1.ImageVolumeSource{Reference: host + "data:1"}}})
			reader.Spec.Containers[0].VolumeMounts = append(reader.Spec.Containers[0].VolumeMounts, v1.VolumeMount{Name: "data", MountPath: "/data"})
			wantRunsVersion(n, "foreign", reader)
			n.Apply(pod("not-data", app("job", "true", fromImage(host+"data:1")))).WaitEvent("Failed", "image is for linux/s390x")
		})

		n.Case("a mirror gets its own login and no other", func(n *node.Node) {
			var leaked, asked atomic.Bool
			nosy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				asked.Store(true)
				leaked.CompareAndSwap(false, r.Header.Get("Authorization") != "")
				w.Header().Set("WWW-Authenticate", `Basic realm="mirror"`)
				w.WriteHeader(http.StatusUnauthorized)
			}))
			defer nosy.Close()
			n.WriteFile(certsDir+"origin.test/hosts.toml", fmt.Sprintf("[host.%q]\n[host.%q]\nca = %q\n", nosy.URL, "https://"+privateHost, "/tmp/registry/ca.pem"))
			writeLogin(n, "origin", v1.SecretTypeDockerConfigJson, logins("origin.test", "for the origin"))
			wantRunsVersion(n, "web", versionPod("mirrored", "origin.test/shop/web:1", "origin", "good"))
			wantEqual(n, "asked, and told", []bool{asked.Load(), leaked.Load()}, []bool{true, false})

			n.WriteFile(certsDir+"broken.test/hosts.toml", "[host.\n")
			wantCommandError(n, "broken.test/hosts.toml", "image", "pull", "broken.test/web:1")
		})

		n.Case("Always waits for a slow registry", func(n *node.Node) {
			var healthy image.Registry
			var slow atomic.Bool
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if slow.Swap(false) {
					time.Sleep(7 * time.Second) // longer than a connection may take
				}
				healthy.ServeHTTP(w, r)
			}))
			defer server.Close()
			ref := server.Listener.Addr().String() + "/slow:1"
			n.Must(healthy.Put(versioned(n, ref, "old")))
			n.CLI("image", "pull", ref)
			n.Must(healthy.Put(versioned(n, ref, "slow")))
			slow.Store(true)
			wantRunsVersion(n, "slow", versionPod("slow", ref))
		})

		for name, trouble := range map[string]func(http.ResponseWriter, *http.Request, http.Handler){
			"hangs": func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() },
			"fails": func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(http.StatusBadGateway) },
			"stalls": func(w http.ResponseWriter, r *http.Request, healthy http.Handler) {
				if !strings.Contains(r.URL.Path, "/blobs/") {
					healthy.ServeHTTP(w, r)
					return
				}
				_ = http.NewResponseController(w).Flush()
				<-r.Context().Done()
			},
		} {
			n.Case("the node's copy is used when the registry "+name, func(n *node.Node) {
				var healthy image.Registry
				var troubled atomic.Bool
				server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if troubled.Load() {
						trouble(w, r, &healthy)
					} else {
						healthy.ServeHTTP(w, r)
					}
				}))
				defer server.Close()
				ref := server.Listener.Addr().String() + "/" + name + ":1"
				n.Must(healthy.Put(versioned(n, ref, "old")))
				n.CLI("image", "pull", ref)
				n.Must(healthy.Put(versioned(n, ref, name)))
				troubled.Store(true)
				wantRunsVersion(n, "old", versionPod(name, ref)).WaitEvent("RegistryUnavailable", "Using the copy")
			})
		}
	})
}
