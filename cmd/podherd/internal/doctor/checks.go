package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"podherd/agent"
)

const (
	mib = 1 << 20
	gib = 1 << 30

	asRoot = "run sudo podherd doctor"
)

func runChecks(cfg agent.Config, m machine) []Finding {
	var findings []Finding
	add := func(check string, f Finding) {
		f.Check = check
		findings = append(findings, f)
	}
	add("root", checkRoot(m))
	add("containerd", checkContainerd(cfg, m))
	add("runtime", checkRuntime(cfg, m))
	for _, f := range checkCrun(cfg, m.crun) {
		add("runtime", f)
	}
	add("overlayfs", checkOverlay(m))
	add("cgroups", checkCgroups(m))
	add("cni", checkCNI(cfg, m))
	if cfg.CNIConfDir == "" {
		add("iptables", checkIptables(m))
		add("subnet", checkSubnet(cfg, m))
		for _, f := range checkTraffic(cfg, m) {
			add("network", f)
		}
	}
	if !m.joined() {
		add("nftables", checkNftables(cfg, m))
	}
	add("dns", checkResolvers(m))
	add("manifests", checkManifests(cfg, m))
	add("inotify", checkInotify(m))
	for _, d := range m.disks {
		add("disk", checkDisk(cfg, d))
	}
	add("service", checkService(m))
	if m.containerdUnit.loaded && !cfg.PrivateContainerd {
		add("service", checkContainerdUnit(m))
	}
	add("agent", checkAgent(cfg, m))
	for _, f := range checkLink(m) {
		add("cluster", f)
	}
	if m.agentErr == nil {
		for _, f := range checkPorts(m.pods, m.services...) {
			add("ports", f)
		}
	}
	return findings
}

func checkRoot(m machine) Finding {
	if !m.root {
		return warn("not root: the agent needs root, and so do some of these checks").fix(asRoot)
	}
	return ok("running as root")
}

func checkContainerd(cfg agent.Config, m machine) Finding {
	const install = "apt-get install containerd"
	switch {
	case cfg.PrivateContainerd && !m.has("containerd"):
		return fail("--private-containerd needs containerd on PATH").fix(install)
	case m.containerdErr == nil:
		return checkContainerdVersion(m.containerdVersion)
	case errors.Is(m.containerdErr, fs.ErrPermission) && !m.root:
		return warn("not checked: only root may open %s", cfg.Containerd).fix(asRoot)
	case cfg.PrivateContainerd && m.agentErr != nil:
		return ok("the agent will start its own")
	}
	f := fail("no answer: %v", m.containerdErr)
	switch {
	case cfg.PrivateContainerd:
		return f.fix("read the agent's log for why its containerd stopped")
	case m.containerdUnit.loaded:
		return f.fix("systemctl restart containerd, or name its socket with --containerd")
	case m.has("containerd"):
		return f.fix("start containerd, name its socket with --containerd, or use --private-containerd")
	}
	return f.fix(install)
}

func checkContainerdVersion(text string) Finding {
	const upgrade = "install containerd 1.6 or later"
	v, err := version.ParseGeneric(text)
	switch {
	case err != nil:
		return warn("answers, but its version %q is not a number", text).fix(upgrade)
	case !v.AtLeast(version.MajorMinor(1, 6)):
		return fail("version %s is too old", text).fix(upgrade)
	}
	return ok("version %s", text)
}

func checkRuntime(cfg agent.Config, m machine) Finding {
	switch {
	case !m.has(shim):
		return fail("%s is not on PATH", shim).fix("apt-get install containerd, which includes it")
	case cfg.OCIRuntime != "":
		return ok("%s and %s", shim, cfg.OCIRuntime)
	case !m.has("runc"):
		return fail("runc is not on PATH").fix("apt-get install runc")
	}
	return ok("%s and runc", shim)
}

func checkOverlay(m machine) Finding {
	if !m.overlay {
		return fail("the kernel has no overlay filesystem, which images need").
			fix("modprobe overlay; if that fails, reboot into a kernel whose modules are installed")
	}
	return ok("available")
}

func checkCgroups(m machine) Finding {
	if len(m.controllers) == 0 {
		return fail("no cgroup controller is mounted at /sys/fs/cgroup").fix("mount -t cgroup2 none /sys/fs/cgroup")
	}
	missing := without([]string{"cpu", "memory", "pids"}, m.controllers)
	if len(missing) == 0 {
		return ok("v%d with cpu, memory and pids", m.cgroupVersion)
	}
	f := warn("v%d without %s, so such limits cannot be set", m.cgroupVersion, list(missing))
	if slices.Contains(missing, "memory") {
		return f.fix("add cgroup_enable=memory to the kernel's command line (cmdline.txt on a Raspberry Pi) and reboot")
	}
	return f.fix("boot a kernel that has these controllers, without cgroup_disable on its command line")
}

func checkManifests(cfg agent.Config, m machine) Finding {
	switch err := m.manifestsErr; {
	case err == nil:
		return ok("%s", cfg.ManifestDir)
	case errors.Is(err, fs.ErrNotExist):
		return warn("%s does not exist", cfg.ManifestDir).fix("create it, or name yours with --manifests")
	case errors.Is(err, fs.ErrPermission) && !m.root:
		return warn("not checked: %v", err).fix(asRoot)
	default:
		return fail("%v", err).fix("make it a folder that root can read, or name another with --manifests")
	}
}

func checkInotify(m machine) Finding {
	const instances, watches = 128, 8192 // the smallest defaults of any kernel
	switch {
	case m.inotifyErr != nil:
		return warn("no inotify instance is left (%v), so a new pod or an edit may go unnoticed", m.inotifyErr).
			fix("sysctl fs.inotify.max_user_instances=%d, and save that in /etc/sysctl.d", max(1024, 2*m.inotifyInstances))
	case m.inotifyInstances < instances || m.inotifyWatches < watches:
		return warn("only %d instances and %d watches", m.inotifyInstances, m.inotifyWatches).
			fix("sysctl fs.inotify.max_user_instances=1024 fs.inotify.max_user_watches=65536, and save that in /etc/sysctl.d")
	}
	return ok("%d instances, %d watches", m.inotifyInstances, m.inotifyWatches)
}

func checkDisk(cfg agent.Config, d disk) Finding {
	const makeRoom = "free some space, or move the folder to a larger disk"
	where := list(d.paths)
	switch {
	case d.err != nil:
		return warn("not checked: %v", d.err).fix("make sure that root can create %s", where)
	case d.readOnly:
		return fail("read-only filesystem under %s", where).fix("remount it for writing, or move the folder")
	case d.outOfInodes:
		return fail("no inodes left for %s", where).fix("delete files there; df -i shows the count")
	case d.free < 16*mib:
		return fail("%s free for %s", size(d.free), where).fix(makeRoom)
	case d.inMemory && slices.Contains(d.paths, cfg.StateDir):
		return warn("%s is in memory, so a reboot forgets finished pods and last good manifests", cfg.StateDir).
			fix("put --state-dir on a disk")
	case d.free < gib:
		return warn("only %s free for %s", size(d.free), where).fix(makeRoom)
	}
	return ok("%s free for %s", size(d.free), where)
}

func checkService(m machine) Finding {
	switch u := m.podherdUnit; {
	case !m.systemd:
		return warn("systemd is not running, so nothing starts the agent at boot or stops pods in order at power-off").
			fix("have your init system run podherd agent, and podherd drain before it shuts down")
	case !u.loaded:
		return warn("podherd.service is not installed, or is masked").fix("install the package or run make install; systemctl unmask podherd")
	case u.killMode != "process":
		return warn("podherd.service has KillMode=%s, so its restart kills the log keeper", u.killMode).
			fix("systemctl edit podherd, and set KillMode=process")
	case !u.enabled:
		return warn("podherd.service does not start at boot").fix("systemctl enable --now podherd")
	}
	return ok("podherd.service starts at boot")
}

func checkContainerdUnit(m machine) Finding {
	if mode := m.containerdUnit.killMode; mode != "process" && mode != "none" {
		return warn("containerd.service has KillMode=%s, so its restart restarts every pod", mode).
			fix("systemctl edit containerd, and set KillMode=process")
	}
	return ok("a restart of containerd.service leaves pods running")
}

func checkAgent(cfg agent.Config, m machine) Finding {
	switch {
	case m.agentErr == nil:
		return ok("answers at %s", cfg.Socket)
	case errors.Is(m.agentErr, fs.ErrPermission) && !m.root:
		return warn("not checked: only root may open %s", cfg.Socket).fix(asRoot)
	case m.podherdUnit.enabled:
		return fail("no answer: %v", m.agentErr).fix("systemctl restart podherd; journalctl -u podherd says why it stopped")
	}
	return warn("not running: %v", m.agentErr).fix("start podherd agent, or name its socket with --socket")
}

// without returns the wanted names that are not present.
func without(wanted, present []string) []string {
	return slices.DeleteFunc(slices.Clone(wanted), func(name string) bool { return slices.Contains(present, name) })
}

func list(names []string) string { return strings.Join(names, ", ") }

func size(bytes uint64) string {
	if bytes < gib {
		return fmt.Sprintf("%d MiB", bytes/mib)
	}
	return fmt.Sprintf("%.1f GiB", float64(bytes)/gib)
}
