package node

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	v1 "k8s.io/api/core/v1"
)

const (
	kubeletDir    = testDir + "/kubelet"
	kubeletConfig = kubeletDir + "/config.yaml"
	kubeletPods   = "http://127.0.0.1:10255/pods"
	sandboxImage  = "docker.io/library/sandbox:1"
)

// KubeletNetworkFile is the CNI configuration of a kubelet's pods. A story may write it before StartKubelet.
const KubeletNetworkFile = kubeletDir + "/cni/kubelet.conflist"

// hostSysctls are the sysctls that a kubelet writes at its start. No namespace covers them.
var hostSysctls = []string{
	"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops",
	"kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes",
}

const criConfig = `version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "` + sandboxImage + `"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".cni]
conf_dir = "` + kubeletDir + `/cni"
bin_dir = %q
`

const kubeletNetwork = `{"cniVersion": "1.0.0", "name": "kubelet", "plugins": [
	{"type": "bridge", "bridge": "kubelet0", "isGateway": true, "ipMasq": true, "hairpinMode": true,
	 "ipam": {"type": "host-local", "subnet": "10.88.0.0/16", "routes": [{"dst": "0.0.0.0/0"}]}},
	{"type": "portmap", "capabilities": {"portMappings": true}}]}
`

// KubeletInUserNamespace makes it tolerate limits that root in a container may not raise.
const kubeletSettings = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
staticPodPath: ` + ManifestDir + `
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
volumePluginDir: ` + kubeletDir + `/plugins
enableServer: false
address: 127.0.0.1
readOnlyPort: 10255
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
makeIPTablesUtilChains: false
oomScoreAdj: 0
maxOpenFiles: 4096
maxPods: 1100
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
featureGates: {KubeletInUserNamespace: true}
`

// StartKubelet is Start with the kubelet on PATH in podherd's place, for a story
// under RunBare that has called AddImages already. Each of settings is one more
// line of its KubeletConfiguration.
//
// From then on n.Agent is the kubelet, with the Flags it had. Apply, Pods, Ctr and the
// methods of Pod work as before, but for events. Leaks are not looked for.
func (n *Node) StartKubelet(settings ...string) {
	n.Helper()
	program, err := exec.LookPath("kubelet")
	n.Must(err)
	n.Must(maskHostSysctls())
	n.kubelet = true
	n.Agent = &Daemon{name: "kubelet", argv: []string{program, "--config", kubeletConfig}, Flags: n.Agent.Flags}

	n.WriteFile(containerdConfig, fmt.Sprintf(criConfig, n.cniPlugins()))
	if !exists(KubeletNetworkFile) {
		n.WriteFile(KubeletNetworkFile, kubeletNetwork)
	}
	n.WriteFile(kubeletConfig, kubeletSettings+strings.Join(settings, "\n")+"\n")
	sandbox := n.Busybox().With(sandboxImage)
	sandbox.Config.Cmd = []string{"sleep", "2147483647"}
	n.AddImages(sandbox)

	n.StartContainerd()
	archives, err := filepath.Glob(ImageDir + "/*.tar")
	n.Must(err)
	for _, archive := range archives {
		n.Ctr("images", "import", archive)
	}
	n.StartAgent()
}

func (n *Node) cniPlugins() string {
	n.Helper()
	folders := []string{"/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"}
	at := slices.IndexFunc(folders, func(folder string) bool { return exists(folder + "/bridge") })
	if at < 0 {
		n.Fatalf("no CNI plugins in any of %q", folders)
	}
	return folders[at]
}

func sysctlCopy(setting string) string { return kubeletDir + "/sysctl/" + setting }

// maskHostSysctls mounts a copy over each of hostSysctls.
func maskHostSysctls() error {
	if os.Getenv(stageVariable) != "inside" || os.Getppid() != 1 || !exists(Checkout) {
		return errors.New("refusing to prepare for a kubelet outside a node")
	}
	for _, setting := range hostSysctls {
		value, err := os.ReadFile("/proc/sys/" + setting)
		if err != nil {
			return err
		}
		copied := sysctlCopy(setting)
		if err := errors.Join(os.MkdirAll(filepath.Dir(copied), 0o755), os.WriteFile(copied, value, 0o644)); err != nil {
			return err
		}
		if err := syscall.Mount(copied, "/proc/sys/"+setting, "", syscall.MS_BIND, ""); err != nil {
			return fmt.Errorf("mask the sysctl %s: %w", setting, err)
		}
	}
	return nil
}

// wantHostSysctlsMasked comes before every launch of a kubelet, since PowerCut undoes mounts.
func (n *Node) wantHostSysctlsMasked() {
	n.Helper()
	for _, setting := range hostSysctls {
		seen, err1 := os.Stat("/proc/sys/" + setting)
		copied, err2 := os.Stat(sysctlCopy(setting))
		if err1 != nil || err2 != nil || !os.SameFile(seen, copied) {
			n.Fatalf("refusing to start a kubelet that could write the host's sysctl %s", setting)
		}
	}
}

// staticPods lists the kubelet's pods under the names that their manifests give them.
func staticPods() ([]v1.Pod, error) {
	list, err := getJSON[v1.PodList](&http.Transport{DisableKeepAlives: true}, kubeletPods)
	for i := range list.Items {
		list.Items[i].Name = strings.TrimSuffix(list.Items[i].Name, "-"+Hostname)
	}
	return list.Items, err
}
