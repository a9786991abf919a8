//go:build root && cluster

package cluster

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"podherd/test/internal/build"
	"podherd/test/internal/cluster"
	"podherd/test/internal/image"
	"podherd/test/internal/node"
)

// specFrom adds fields, written as in a manifest, to a pod's spec.
func specFrom(c *cluster.Cluster, text string) build.Part {
	return func(spec *v1.PodSpec) { c.Must(yaml.UnmarshalStrict([]byte(text), spec)) }
}

// containerFrom is specFrom for a container.
func containerFrom(c *cluster.Cluster, text string) build.Option {
	return func(container *v1.Container) { c.Must(yaml.UnmarshalStrict([]byte(text), container)) }
}

// shellIn runs a script in a pod's first container through the agent, so it needs no API server.
func shellIn(c *cluster.Cluster, pod, script string) string {
	c.Helper()
	return strings.TrimSpace(c.CLI("exec", "-n", c.Namespace, pod, "--", "sh", "-c", script))
}

func waitForOutput(c *cluster.Cluster, pod, script, want string) {
	c.Helper()
	c.Wait(fmt.Sprintf("%q to print %q", script, want), func() bool { return shellIn(c, pod, script) == want })
}

const tokenFile = "/var/run/secrets/kubernetes.io/serviceaccount/token"

func init() {
	share("ObjectsReachVolumesAndVariables", objectsReachVolumesAndVariables)
	share("SubPathsAndHosts", subPathsAndHosts)
	share("TokensHaveTheirOwners", tokensHaveTheirOwners)
	share("ClaimsAreCheckedAndMounted", claimsAreCheckedAndMounted)
	share("RuntimeClassNamesTheHandler", runtimeClassNamesTheHandler)
	share("PullSecretsAndImportedImages", pullSecretsAndImportedImages)
	alone("ObjectsOfTwoOriginsAndAnAbsentAPIServer", objectsOfTwoOrigins)
}

func objectsReachVolumesAndVariables(c *cluster.Cluster) {
	c.ApplyYAML(`{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {ports: [{port: 5432}]}}
---
{apiVersion: v1, kind: Secret, metadata: {name: extra}, stringData: {key: here}}`)
	p := c.Pod(build.Pod("web",
		build.App("app", build.ExitsOnTerm, build.Mounts("config"), build.Mounts("extra"), containerFrom(c, `envFrom: [{secretRef: {name: login}}]`)),
		specFrom(c, `volumes: [{name: config, configMap: {name: config, defaultMode: 0400}}, {name: extra, secret: {secretName: extra, optional: true}}]`)))
	p.OnAgent().WaitEvent("FailedMount", `configmap "config" not found`)
	c.ApplyYAML(`{apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: {key: one}}`)
	wantEqual(c, "the reason", p.WaitWaiting("app", "CreateContainerConfigError").Container("app").State.Waiting.Message, `secret "login" not found`)
	c.ApplyYAML(`{apiVersion: v1, kind: Secret, metadata: {name: login}, immutable: true, stringData: {PASSWORD: hunter2}}`)
	p.WaitUp()
	wantEqual(c, "the files", shellIn(c, "web", `echo $(cat /config/key) $(stat -Lc %a /config/key) $(cat /extra/key) $(stat -fc %T /extra)`), "one 400 here tmpfs")
	wantMatch(c, shellIn(c, "web", "env"), `^PASSWORD=hunter2$`, `^DB_SERVICE_PORT=5432$`, `^KUBERNETES_SERVICE_PORT=443$`)

	c.ApplyYAML(`{apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: {key: two}}`)
	cluster.Delete[v1.Secret](c, "extra")
	waitForOutput(c, "web", "cat /config/key; ls /extra", "two")
	wantEqual(c, "the key at the kubelet's path", c.ReadFile("/var/lib/kubelet/pods/"+string(p.State().UID)+"/volumes/kubernetes.io~configmap/config/key"), "two")

	// The name of an immutable Secret is used again while its first pod runs.
	cluster.Delete[v1.Secret](c, "login")
	c.ApplyYAML(`{apiVersion: v1, kind: Secret, metadata: {name: login}, immutable: true, stringData: {PASSWORD: swordfish}}`)
	job := c.Pod(build.Pod("job", build.Policy(v1.RestartPolicyNever), specFrom(c, `enableServiceLinks: false`),
		build.App("app", `echo "$PASSWORD db=$DB_SERVICE_PORT api=$KUBERNETES_SERVICE_PORT"; head -c 25 /etc/hosts; exit 1`,
			containerFrom(c, `envFrom: [{secretRef: {name: login}}]`))))
	job.WaitPhase(v1.PodFailed)
	wantEqual(c, "its output", c.CLI("logs", "-n", c.Namespace, "job"), "swordfish db= api=443\n# Kubernetes-managed host")
	why, _ := c.Try(node.Podherd, "why", "-n", c.Namespace, "job")
	wantMatch(c, why, `\[secret\] db= api=443`)
	wantEqual(c, "a FailedMount", slices.ContainsFunc(job.OnAgent().Events(), func(e v1.Event) bool { return e.Reason == "FailedMount" }), false)
}

func subPathsAndHosts(c *cluster.Cluster) {
	p := c.Pod(build.Pod("web", build.EmptyDir("work"), build.HostPath("hosts", "/etc/hosts", v1.HostPathFileOrCreate),
		build.App("app", build.ExitsOnTerm, containerFrom(c, `
env: [{name: PART, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['part']"}}}]
volumeMounts: [{name: work, mountPath: /part, subPathExpr: $(PART)/logs}, {name: work, mountPath: /work},
  {name: hosts, mountPath: /etc/hosts-original}, {name: hosts, mountPath: /etc/hosts}]`))))
	p.WaitWaiting("app", "CreateContainerConfigError")
	cluster.Patch[v1.Pod](c, "web", "metadata: {annotations: {part: mine}}")
	p.WaitUp()
	wantEqual(c, "the volume", shellIn(c, "web", "touch /part/file; echo $(stat -c %a /work) $(ls /work/mine/logs)"), "777 file")
	wantEqual(c, "a hosts file that the pod mounts", shellIn(c, "web", "cat /etc/hosts"), strings.TrimSpace(c.ReadFile("/etc/hosts")))
}

func tokensHaveTheirOwners(c *cluster.Cluster) {
	cases := []struct{ name, security, want string }{
		{"plain", `{}`, "644 0 0"},
		{"user", `{runAsUser: 1000}`, "600 1000 0"},
		{"group", `{fsGroup: 2000}`, "640 0 2000"},
	}
	var pods []*node.Pod
	for _, one := range cases {
		pods = append(pods, c.Pod(build.Pod(one.name, build.Policy(v1.RestartPolicyNever), specFrom(c, "securityContext: "+one.security),
			build.App("app", `stat -Lc '%a %u %g' `+tokenFile+`; cat `+tokenFile))))
	}
	for i, one := range cases {
		pods[i].WaitPhase(v1.PodSucceeded)
		owner, token, _ := strings.Cut(c.CLI("logs", "-n", c.Namespace, one.name), "\n")
		wantEqual(c, "the token's mode and owner", owner, one.want)
		wantMatch(c, c.Kubectl("--token", strings.TrimSpace(token), "--client-certificate=", "--client-key=", "--kubeconfig=/dev/null", "--insecure-skip-tls-verify",
			"--server", strings.TrimSpace(c.Kubectl("config", "view", "-o", "jsonpath={.clusters[0].cluster.server}")), "auth", "whoami"), `pod-name +\[`+one.name+`\]`)
	}
}

func claimsAreCheckedAndMounted(c *cluster.Cluster) {
	dir := "/tmp/" + c.Namespace
	c.WriteFile(dir+"/local/greeting", "hello")
	volume := func(name, source string) string {
		return fmt.Sprintf("{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s-%s}, spec: {storageClassName: %[1]s-%[2]s, capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], %s}}\n---\n",
			c.Namespace, name, source)
	}
	claimSpec := func(name string) string {
		return fmt.Sprintf("{storageClassName: %s-%s, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}", c.Namespace, name)
	}
	claim := func(name string) string {
		return fmt.Sprintf("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s}, spec: %s}\n---\n", name, claimSpec(name))
	}
	on := func(host string) string {
		return ", nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [" + host + "]}]}]}}"
	}
	// Bound by hand, since the scheduler would keep these pods away.
	user := func(name string) *node.Pod {
		return c.Pod(build.Pod(name, build.App("app", build.ExitsOnTerm, build.Mounts("data")),
			specFrom(c, fmt.Sprintf("{nodeName: %s, securityContext: {fsGroup: 2000}, volumes: [{name: data, persistentVolumeClaim: {claimName: %s}}]}", c.Host, name))))
	}
	c.ApplyYAML(volume("local", "local: {path: "+dir+"/local}"+on(c.Host)) + volume("far", "local: {path: "+dir+"/local}"+on("another")) +
		volume("flex", "flexVolume: {driver: example.com/disks}") + volume("scratch", "hostPath: {path: "+dir+"/scratch}") +
		claim("far") + claim("flex") + claim("unbound"))
	for _, name := range []string{"far", "flex"} {
		cluster.WaitFor(c, name, "Bound", func(claim *v1.PersistentVolumeClaim) bool { return claim.Status.Phase == v1.ClaimBound })
	}
	local, far, flex, unbound := user("local"), user("far"), user("flex"), user("unbound")
	ephemeral := c.Pod(build.Pod("ephemeral", build.App("app", "echo kept > /data/file; "+build.ExitsOnTerm, build.Mounts("data")),
		specFrom(c, "volumes: [{name: data, ephemeral: {volumeClaimTemplate: {spec: "+claimSpec("scratch")+"}}}]")))
	local.OnAgent().WaitEvent("FailedMount", `persistentvolumeclaims "local" not found`)
	c.ApplyYAML(claim("local"))
	far.OnAgent().WaitEvent("FailedMount", "has a nodeAffinity that this node does not match")
	rejected := flex.WaitPhase(v1.PodFailed).Status
	wantMatch(c, rejected.Reason+": "+rejected.Message, `^UnsupportedField: Pod was rejected: .*claim "flex".* needs a driver for flexVolume`)
	wantMatch(c, c.Kubectl("get", "pod", "flex"), `^flex .* UnsupportedField `)
	flex.Remove()
	flex.WaitGone()

	// It needs neither the claim that it does not mount nor a resource that is no plugin's, and a later container that does need the claim cannot end it.
	spare := c.StartPod(build.Pod("spare", boundTo(c), build.App("app", build.ExitsOnTerm, containerFrom(c, "resources: {limits: {example.com/gpu: 1}}")),
		specFrom(c, "volumes: [{name: data, persistentVolumeClaim: {claimName: flex}}]")))
	cluster.Patch[v1.Pod](c, c.Namespace+"/spare/ephemeralcontainers",
		"spec: {ephemeralContainers: [{name: late, image: "+spare.Spec.Spec.Containers[0].Image+", imagePullPolicy: Never, volumeMounts: [{name: data, mountPath: /data}]}]}")
	spare.WaitEvent("Failed", "needs a driver for flexVolume")
	wantEqual(c, "the pod that ran", shellIn(c, "spare", "echo runs"), "runs")
	spare.WantCount("app term", 0)

	unbound.OnAgent().WaitEvent("FailedMount", "it is not bound to a volume")
	local.WaitUp()
	wantEqual(c, "the local volume", shellIn(c, "local", "echo $(cat /data/greeting) $(stat -c %g /data/greeting)"), "hello 2000")
	atKubelets := "/var/lib/kubelet/pods/" + string(local.State().UID)
	wantEqual(c, "the same at the kubelet's path", c.ReadFile(atKubelets+"/volumes/kubernetes.io~local-volume/"+c.Namespace+"-local/greeting"), "hello")
	c.WriteFile(atKubelets+"/left-by-a-kubelet", "kept")
	local.Remove()
	local.WaitGone()
	left, err := filepath.Glob(atKubelets + "/*")
	c.Must(err)
	wantEqual(c, "what is left there", left, []string{atKubelets + "/left-by-a-kubelet"})
	wantEqual(c, "the local volume's data", c.ReadFile(dir+"/local/greeting"), "hello")
	ephemeral.WaitUp()
	ephemeral.Remove()
	ephemeral.WaitGone()
	wantEqual(c, "the data, which only the cluster reclaims", c.ReadFile(dir+"/scratch/file"), "kept\n")
}

func runtimeClassNamesTheHandler(c *cluster.Cluster) {
	with := func(handler string) *node.Pod {
		class := "objects-" + handler
		c.ApplyYAML(fmt.Sprintf("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: %s}, handler: %s, overhead: {podFixed: {memory: 1Mi}}}", class, handler))
		return c.Pod(build.Pod(handler, build.App("app", build.ExitsOnTerm), specFrom(c, "runtimeClassName: "+class)))
	}
	good, bad := with("runc"), with("absent")
	good.WaitUp()
	bad.OnAgent().WaitEvent("FailedCreatePodSandBox", `handler "absent" is not installed`)
}

// privateImage serves an image on the node's loopback, to the user "puller" with that password.
func privateImage(c *cluster.Cluster, password string) (host, name string) {
	registry := &image.Registry{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, given, _ := r.BasicAuth(); user == "puller" && given == password {
			registry.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="private"`)
		w.WriteHeader(http.StatusUnauthorized)
	}))
	c.Cleanup(server.Close)
	host = server.Listener.Addr().String()
	c.Must(registry.Put(c.Busybox().With(host + "/private:1")))
	return host, host + "/private:1"
}

func pullSecret(host, password string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: registry}, type: kubernetes.io/dockerconfigjson,
  stringData: {.dockerconfigjson: '{"auths": {"%s": {"username": "puller", "password": "%s"}}}'}}`, host, password)
}

func pullSecretsAndImportedImages(c *cluster.Cluster) {
	host, name := privateImage(c, "right")
	p := c.Pod(build.Pod("private", build.App("app", build.ExitsOnTerm, build.FromImage(name)), specFrom(c, "imagePullSecrets: [{name: registry}]")))
	p.OnAgent().WaitEvent("FailedToRetrieveImagePullSecret", "registry")
	p.WaitWaiting("app", "ErrImagePull", "ImagePullBackOff")
	c.ApplyYAML(pullSecret(host, "right"))
	p.WaitUp()
	_, err := c.Try(node.Podherd, "image", "rm", name)
	wantMatch(c, fmt.Sprint(err), "in use by pod/"+c.Namespace+"/private")

	const imported, archive = "example.com/imported:1", "/tmp/imported.tar"
	c.Must(image.WriteArchive(archive, c.Busybox().With(imported, image.File{Path: "origin", Mode: 0o644, Data: []byte("ctr")})))
	c.Ctr("images", "import", "--no-unpack", archive)
	c.StartPod(build.Pod("imported", build.App("app", build.ExitsOnTerm, build.FromImage(imported), build.PullPolicy(v1.PullNever))))
	wantEqual(c, "its file", shellIn(c, "imported", "cat /origin"), "ctr")
}

// useProvider gives the agent a credential provider for a host. It writes each request to the file that is returned.
func useProvider(c *cluster.Cluster, host, password string) (requests string) {
	const dir = "/tmp/providers"
	c.WriteFile(dir+"/cloud", `#!/bin/sh
cat >> `+dir+`/requests
echo '{"apiVersion": "credentialprovider.kubelet.k8s.io/v1", "kind": "CredentialProviderResponse", "cacheKeyType": "Registry",
  "auth": {"`+host+`": {"username": "puller", "password": "'$PASSWORD'"}}}'`)
	c.Must(os.Chmod(dir+"/cloud", 0o755))
	c.WriteFile(dir+"/config.yaml", `{apiVersion: kubelet.config.k8s.io/v1, kind: CredentialProviderConfig, providers: [{
  name: cloud, apiVersion: credentialprovider.kubelet.k8s.io/v1, matchImages: ["`+host+`"], defaultCacheDuration: 1h, env: [{name: PASSWORD, value: `+password+`}],
  tokenAttributes: {serviceAccountTokenAudience: registry, cacheType: ServiceAccount, requireServiceAccount: false}}]}`)
	c.Agent.Flags = append(c.Agent.Flags, "--image-credential-provider-config", dir+"/config.yaml", "--image-credential-provider-bin-dir", dir)
	c.ApplyYAML(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: registry-tokens},
  rules: [{apiGroups: [""], verbs: [request-serviceaccounts-token-audience], resources: [registry]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: registry-tokens},
  roleRef: {kind: ClusterRole, name: registry-tokens}, subjects: [{kind: Group, name: "system:nodes"}]}`)
	return dir + "/requests"
}

func objectsOfTwoOrigins(c *cluster.Cluster) {
	providerHost, provided := privateImage(c, "provided")
	requests := useProvider(c, providerHost, "provided")
	secretHost, private := privateImage(c, "right")
	c.Join()
	secret := func(name, value string) string {
		return fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %s, namespace: %s}, stringData: {KEY: %s}}\n---\n", name, c.Namespace, value)
	}
	c.ApplyYAML(secret("both", "cluster") + secret("cluster", "cluster") + pullSecret(secretHost, "right"))
	c.WriteFile(node.ManifestDir+"/secrets.yaml", secret("both", "file")+secret("file", "file"))
	// Each claims to be of the other origin.
	reader := func(name, source, image string) *v1.Pod {
		pod := build.Pod(name, build.App("app", build.FirstRun("await crash; exit 1"), build.FromImage(image), build.PullPolicy(v1.PullAlways),
			build.Mounts("both"), build.Mounts("cluster"), build.Mounts("file"), containerFrom(c, "envFrom: [{secretRef: {name: both, optional: true}}]")),
			specFrom(c, `{imagePullSecrets: [{name: registry}], volumes: [{name: both, secret: {secretName: both}},
  {name: cluster, secret: {secretName: cluster, optional: true}}, {name: file, secret: {secretName: file, optional: true}}]}`))
		pod.Namespace, pod.Annotations = c.Namespace, map[string]string{"podherd/source": source}
		return pod
	}
	const read = `echo $KEY $(cat /both/KEY) $(ls /cluster/KEY /file/KEY 2>/dev/null) $KUBERNETES_SERVICE_PORT`
	p := c.StartPod(reader("of-cluster", "secrets.yaml:1", private))
	c.Apply(reader("of-file", "cluster", provided)).WaitUp()
	wantEqual(c, "the cluster's pod", shellIn(c, "of-cluster", read), "cluster cluster /cluster/KEY 443")
	wantEqual(c, "the file's pod", shellIn(c, "of-file", read), "file file /file/KEY 443")
	wantEqual(c, "the request for a file's pod", c.ReadFile(requests),
		`{"kind":"CredentialProviderRequest","apiVersion":"credentialprovider.kubelet.k8s.io/v1","image":"`+providerHost+`/private"}`)
	c.StartPod(build.Pod("provided", build.App("app", build.ExitsOnTerm, build.FromImage(provided), build.PullPolicy(v1.PullAlways))))
	wantMatch(c, c.ReadFile(requests), `"serviceAccountToken":"ey`)

	const versions = "readlink /cluster/..data; readlink /both/..data; cat " + tokenFile
	before := shellIn(c, "of-cluster", versions)
	c.StopAPIServer()
	c.CrashAgent()
	p.Set("crash")
	p.WaitMarks("app start", 2)
	p.OnAgent().WaitRestarted("app", 1)
	wantEqual(c, "after a restart with no API server", shellIn(c, "of-cluster", read), "cluster cluster /cluster/KEY 443")
	wantEqual(c, "its volumes", shellIn(c, "of-cluster", versions), before)

	c.StartAPIServer()
	c.ApplyYAML(secret("both", "edited"))
	waitForOutput(c, "of-cluster", "cat /both/KEY", "edited")
	wantEqual(c, "the file's pod", shellIn(c, "of-file", read), "file file /file/KEY 443")
}
