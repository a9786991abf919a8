package node

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// The name and address of the machine that AddSecond makes.
const (
	SecondHostname = "second"
	SecondAddress  = "192.0.2.11"
)

// AddSecond makes another machine on the node's uplink, with nothing started. It has its own network,
// name, cgroups, /run, /var/lib, /var/log and configuration. It shares processes, /tmp and so the traces.
//
// The methods that handle daemons, programs, files and images act there, and so does Pods.
// Manifests, faults and leak checks are for the first node only.
func (n *Node) AddSecond() *Node {
	n.Helper()
	groups, err := newCgroups(SecondHostname)
	n.Must(err)
	var folders []string
	for _, group := range groups {
		folders = append(folders, group.folder)
	}
	n.WriteFile("/etc/hosts", n.ReadFile("/etc/hosts")+SecondAddress+" "+SecondHostname+"\n")
	pid := n.startHolder(folders)
	if exists(folders[0] + "/init") { // the leaf of mountCgroupV2
		folders = []string{folders[0] + "/init"}
	}
	second := &Node{T: n.T, machine: &machine{
		Host:       SecondHostname,
		IP:         SecondAddress,
		Agent:      &Daemon{name: "second-agent", argv: []string{Podherd, "agent"}},
		Containerd: &Daemon{name: "second-containerd", argv: []string{"containerd", "--config", containerdConfig}},
		root:       "/proc/" + pid + "/root",
		enter:      inCgroups(folders, "nsenter", "--target", pid, "--net", "--mount", "--uts", "--cgroup"),
	}}
	n.Cleanup(func() {
		if n.Failed() || *wholeLogs {
			n.Logf("the second agent's log:\n%s", lastLines(second.Agent.Log(), 150))
		} else if second.Agent.started {
			n.Wait("the second node's pods to go", func() bool { return len(second.Pods()) == 0 })
		}
		n.killAllIn(groups[0].folder)
		n.Must(groups.remove())
		_, _ = n.Try("ip", "link", "delete", "to-second") // it may have gone with its namespace
	})

	n.Exec("ip", "link", "add", "to-second", "master", "uplink", "up", "type", "veth", "peer", "name", "uplink", "netns", pid)
	second.Exec("sh", "-ec", `
		ip link set lo up
		ip link set uplink up
		ip address add `+SecondAddress+`/24 dev uplink
		ip route add default dev uplink`)
	second.WriteFile(containerdConfig, withoutCRI)
	n.Must(os.MkdirAll(second.root+ManifestDir, 0o755))
	second.AddImages(n.Busybox())
	return second
}

// inCgroups returns a command that enters the cgroups, and then becomes argv.
func inCgroups(folders []string, argv ...string) []string {
	const script = `for group in $0; do echo $$ >"$group/cgroup.procs"; done; exec "$@"`
	return slices.Concat([]string{"sh", "-ec", script, strings.Join(folders, " ")}, argv)
}

// startHolder returns the PID of a process that has prepared the second node's namespaces, and keeps them.
func (n *Node) startHolder(cgroupFolders []string) string {
	n.Helper()
	argv := inCgroups(cgroupFolders, "unshare", "--net", "--mount", "--uts", "--cgroup", fmt.Sprintf("/proc/%d/exe", os.Getpid()))
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env, cmd.Stderr = append(os.Environ(), stageVariable+"=second"), os.Stderr
	stdin, err := cmd.StdinPipe()
	n.Must(err)
	stdout, err := cmd.StdoutPipe()
	n.Must(err)
	n.Must(cmd.Start())
	n.Cleanup(func() { _, _ = stdin.Close(), cmd.Wait() })
	if !bufio.NewScanner(stdout).Scan() {
		n.Fatal("the second node could not be prepared")
	}
	return strconv.Itoa(cmd.Process.Pid)
}

func holdSecond() error {
	if !exists(Checkout) {
		return errors.New("refusing to prepare a second node outside a node")
	}
	groups, err := hierarchies()
	if err != nil {
		return err
	}
	for _, folder := range []string{"/run", "/var/lib", "/var/log", "/etc/podherd", "/etc/containerd"} {
		// Unmounted first, or the copies would keep the first node's pod networks alive.
		if err := errors.Join(syscall.Unmount(folder, syscall.MNT_DETACH), mountNew("tmpfs", folder, "mode=755")); err != nil {
			return err
		}
	}
	err = errors.Join(
		mountNew("tmpfs", "/etc/cni", "mode=755"),
		mountNew("sysfs", "/sys", ""),
		mountCgroups(groups),
		syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_SHARED, ""),
		syscall.Sethostname([]byte(SecondHostname)),
	)
	if err != nil {
		return err
	}
	fmt.Println("ready")
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

func (n *Node) killAllIn(cgroup string) {
	n.Helper()
	n.Wait("the processes in "+cgroup+" to die", func() bool {
		var pids []string
		for _, folder := range append(subfolders(cgroup), cgroup) {
			members, _ := os.ReadFile(folder + "/cgroup.procs") // a cgroup may go meanwhile
			pids = append(pids, strings.Fields(string(members))...)
		}
		for _, word := range pids {
			pid, err := strconv.Atoi(word)
			n.Must(err)
			n.KillProcess(pid)
		}
		return len(pids) == 0
	})
}
