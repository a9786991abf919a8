//go:build root

package bench

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"podherd/test/bench/report"
	"podherd/test/internal/image"
	"podherd/test/internal/node"
)

const podmanNote = "podman's times begin with its command, `podman kube play`. It has no agent and no sidecars, and here, without\n" +
	"systemd, no probes. Its pods have a bridge network from netavark, without a name server. Many pods are started by\n" +
	"four commands a core at a time."

func TestPodman(t *testing.T) {
	onDisk(t, func(n *node.Node) {
		setUpPodman(n)
		compare(n, agent{
			name: report.Podman, version: version(n, "podman"), note: podmanNote,
			start: func(pods ...*pod) time.Time { return play(n, pods) },
			remove: func(p *pod) time.Time {
				began := time.Now()
				n.Exec("podman", "kube", "down", manifestFile(p.Name))
				return began
			},
		})
	})
}

func play(n *node.Node, pods []*pod) time.Time {
	putAll(pods)
	var commands errgroup.Group
	commands.SetLimit(4 * runtime.NumCPU())
	began := time.Now()
	for _, p := range pods {
		commands.Go(func() error {
			_, err := n.Try("podman", "kube", "play", manifestFile(p.Name))
			return err
		})
	}
	n.Must(commands.Wait())
	return began
}

// setUpPodman replaces the machine's settings, so that podman uses the same runc as containerd and needs no systemd.
func setUpPodman(n *node.Node) {
	const (
		settings = "/run/podman-settings"
		pause    = "localhost/pause:1"
	)
	find := func(program string) string {
		path, err := exec.LookPath(program)
		n.Must(err)
		return path
	}
	prefix := filepath.Dir(filepath.Dir(find("podman")))
	// The locks are in shared memory, which the node would otherwise share with the host's podman.
	n.Exec("mount", "-t", "tmpfs", "tmpfs", "/dev/shm")
	n.WriteFile(settings+"/containers.conf", fmt.Sprintf(`
[containers]
default_ulimits = []
log_driver = "k8s-file"
seccomp_profile = "unconfined" # as the others run a pod that names no profile
[network]
network_backend = "netavark"
network_config_dir = "/var/lib/containers/networks"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
image_copy_tmp_dir = "/tmp"
infra_image = %q
conmon_path = [%q]
helper_binaries_dir = [%q, %q]
runtime = "runc"
[engine.runtimes]
runc = [%q]
`, pause, find("conmon"), prefix+"/lib/podman", prefix+"/libexec/podman", find("runc")))
	n.WriteFile(settings+"/storage.conf", `
[storage]
driver = "overlay"
graphroot = "/var/lib/containers/storage"
runroot = "/run/containers/storage"
`)
	n.WriteFile("/etc/containers/policy.json",
		`{"default": [{"type": "reject"}], "transports": {"docker-archive": {"": [{"type": "insecureAcceptAnything"}]}}}`)
	n.Setenv("CONTAINERS_CONF", settings+"/containers.conf")
	n.Setenv("CONTAINERS_STORAGE_CONF", settings+"/storage.conf")

	idler := n.Busybox().With(pause)
	idler.Config.Cmd, idler.Config.Entrypoint, idler.Config.StopSignal = nil, []string{"sleep", "2147483647"}, "SIGKILL"
	for _, each := range []image.Image{n.Busybox(), idler} {
		n.Must(image.WriteDockerArchive(settings+"/image.tar", each))
		n.Exec("podman", "load", "--input", settings+"/image.tar")
	}
	// kube play would make this network itself, with a name server that the kubelet's pods do not have.
	n.Exec("podman", "network", "create", "--disable-dns", "podman-default-kube-network")
	if used := strings.TrimSpace(n.Exec("podman", "info", "--format", "{{.Host.OCIRuntime.Path}}")); used != find("runc") {
		n.Fatalf("podman runs containers with %s, not %s", used, find("runc"))
	}
}
