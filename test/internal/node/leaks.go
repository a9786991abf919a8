package node

import (
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// An inventory lists the kernel's objects that running pods creates.
type inventory struct {
	mounts, links, cgroups, rules, tables, addresses []string
}

func (n *Node) inventory() inventory {
	n.Helper()
	now := inventory{cgroups: subfolders(cgroupRoot)}
	for line := range strings.Lines(n.ReadFile("/proc/self/mountinfo")) {
		now.mounts = append(now.mounts, strings.Fields(line)[4])
	}
	slices.Reverse(now.mounts) // the order in which they can be unmounted
	links, err := net.Interfaces()
	n.Must(err)
	for _, link := range links {
		now.links = append(now.links, link.Name)
	}
	for line := range strings.Lines(n.Exec("iptables-save")) {
		// A colon starts a chain, and those that are not built in have the policy "-".
		if strings.HasPrefix(line, "-A") || strings.HasPrefix(line, ":") && strings.Contains(line, " - ") {
			now.rules = append(now.rules, strings.TrimSpace(line))
		}
	}
	for line := range strings.Lines(n.Exec("nft", "list", "tables")) {
		if name := strings.Fields(line)[2]; !slices.Contains([]string{"filter", "nat", "raw", "mangle"}, name) { // those of iptables
			now.tables = append(now.tables, name)
		}
	}
	loopback, err := links[0].Addrs()
	n.Must(err)
	for _, address := range loopback {
		now.addresses = append(now.addresses, address.String())
	}
	return now
}

// added returns what the node holds beyond its bare state.
func (n *Node) added() inventory {
	n.Helper()
	now := n.inventory()
	without := func(all, old []string) []string {
		return slices.DeleteFunc(all, func(item string) bool { return slices.Contains(old, item) })
	}
	return inventory{
		mounts:    without(now.mounts, n.bare.mounts),
		links:     without(now.links, n.bare.links),
		cgroups:   without(now.cgroups, n.bare.cgroups),
		rules:     without(now.rules, n.bare.rules),
		tables:    without(now.tables, n.bare.tables),
		addresses: without(now.addresses, n.bare.addresses),
	}
}

// KeepMount tells the leak checks and PowerCut that a mount is the test's own.
func (n *Node) KeepMount(mount string) { n.bare.mounts = append(n.bare.mounts, mount) }

// WantNoLeaks waits until nothing that belongs to a pod is left. What belongs
// to the node may stay: the bridge, its rules, the top cgroup, the keeper and the name server.
func (n *Node) WantNoLeaks() {
	n.Helper()
	n.wantNone(func() (found leaks) {
		added := n.added()
		found.add("mount", added.mounts, nil)
		found.add("link", added.links, func(name string) bool { return strings.HasPrefix(name, "veth") })
		found.add("rule", added.rules, func(rule string) bool {
			return strings.Contains(rule, "--to-destination") && !strings.HasPrefix(rule, "-A KUBE-") // kube-proxy's
		})
		found.add("cgroup", added.cgroups, func(path string) bool { return slices.Contains(added.cgroups, filepath.Dir(path)) })
		found.add("process", commands(n.Processes(Shim)), nil)
		found.add("file", podFiles(), nil)
		if n.Containerd.started {
			found.add("container", strings.Fields(n.Ctr("containers", "list", "--quiet")), nil)
			found.add("task", strings.Fields(n.Ctr("tasks", "list", "--quiet")), nil)
			found.add("lease", strings.Fields(n.Ctr("leases", "list", "--quiet")), nil)
			found.add("snapshot", strings.Split(n.Ctr("snapshots", "list"), "\n"), func(row string) bool {
				return strings.Contains(row, "Active") || strings.Contains(row, "View") // an image's layers are Committed
			})
		}
		return found
	})
}

// WantBare waits until the node is as it began, but for ordinary files.
func (n *Node) WantBare() {
	n.Helper()
	n.wantNone(func() (found leaks) {
		added := n.added()
		found.add("mount", added.mounts, nil)
		found.add("link", added.links, nil)
		found.add("rule", added.rules, nil)
		found.add("table", added.tables, nil)
		found.add("address", added.addresses, nil)
		found.add("cgroup", added.cgroups, nil)
		found.add("process", commands(n.Processes("")), nil)
		return found
	})
}

type leaks []string

// add takes the items that leaked says yes to, or all of them if it is nil.
func (l *leaks) add(kind string, items []string, leaked func(string) bool) {
	for _, item := range items {
		if leaked == nil || leaked(item) {
			*l = append(*l, kind+" "+item)
		}
	}
}

func (n *Node) wantNone(find func() leaks) {
	n.Helper()
	var found leaks
	if !eventually(func() bool { found = find(); return len(found) == 0 }) {
		n.Fatalf("left behind:\n%s", strings.Join(found, "\n"))
	}
}

func commands(processes []Process) (lines []string) {
	for _, p := range processes {
		lines = append(lines, p.Command)
	}
	return lines
}

// podFiles lists FIFOs, address leases, shims' sockets and the state of pods, runc's included.
func podFiles() (paths []string) {
	for _, pattern := range []string{"/run/containerd/s/*", "/run/containerd/runc/*/*", RunDir + "/tasks/*", StateDir + "/cluster/objects/secret-*"} {
		found, _ := filepath.Glob(pattern)
		paths = append(paths, found...)
	}
	for _, root := range []string{RunDir, StateDir, "/var/lib/cni"} {
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err != nil {
				return nil // removed meanwhile
			}
			_, notAddress := netip.ParseAddr(entry.Name())
			if entry.Type()&os.ModeNamedPipe != 0 || notAddress == nil || filepath.Dir(path) == root+"/pods" {
				paths = append(paths, path)
			}
			return nil
		})
	}
	return paths
}
