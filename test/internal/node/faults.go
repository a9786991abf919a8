package node

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"

	"github.com/google/uuid"
)

// PowerCut leaves the node as the next boot would find it: no process, mount,
// link, rule or cgroup, an empty /run and a new boot ID. Start boots it.
// Files keep even what was never synced; only the VM tests can lose that.
func (n *Node) PowerCut() {
	n.Helper()
	// First the two that would otherwise see the rest die.
	for _, d := range []*Daemon{n.Agent, n.Containerd} {
		if d.started {
			n.Kill(d)
		}
	}
	n.Wait("every process to die", func() bool {
		left := n.Processes("")
		for _, p := range left {
			n.KillProcess(p.PID)
		}
		cgroups{{folder: cgroupRoot}}.thaw()
		return len(left) == 0
	})

	added := n.added()
	for _, mount := range added.mounts {
		n.Must(syscall.Unmount(mount, syscall.MNT_DETACH))
	}
	for _, link := range added.links {
		_, _ = n.Try("ip", "link", "delete", link) // a veth may have gone with its namespace
	}
	for _, table := range []string{"filter", "nat", "mangle"} {
		n.Exec("iptables", "--table", table, "--flush")
		n.Exec("iptables", "--table", table, "--delete-chain")
	}
	for _, table := range added.tables {
		for _, family := range []string{"ip", "ip6"} {
			_, _ = n.Try("nft", "delete", "table", family, table) // WantBare finds one that stays
		}
	}
	n.Exec("ip", "route", "flush", "dev", "lo")
	for _, address := range added.addresses {
		n.Exec("ip", "address", "delete", address, "dev", "lo")
	}
	n.WriteFile("/proc/sys/net/ipv4/ip_forward", "0")
	n.Must(removeCgroups(added.cgroups))
	n.Must(syscall.Unmount("/run", syscall.MNT_DETACH))
	n.Must(mountNew("tmpfs", "/run", "mode=755"))

	const bootID = "/proc/sys/kernel/random/boot_id"
	id := uuid.NewString()
	n.WriteFile(testDir+"/boot-"+id, id+"\n")
	n.Must(syscall.Mount(testDir+"/boot-"+id, bootID, "", syscall.MS_BIND, ""))
	n.Must(syscall.Mount("", bootID, "", syscall.MS_PRIVATE, "")) // or the next boot's would also cover this file in /tmp
	n.KeepMount(bootID)
	n.WantBare()
}

// FillDisk leaves no room on the file system mounted at dir, /var/lib or
// /var/log, until free is called.
func (n *Node) FillDisk(dir string) (free func()) {
	n.Helper()
	var disk syscall.Statfs_t
	n.Must(syscall.Statfs(dir, &disk))
	resize := func(blocks uint64) {
		n.Must(syscall.Mount("", dir, "", syscall.MS_REMOUNT, fmt.Sprintf("nr_blocks=%d", blocks)))
	}
	const slack = 4 << 20 // for what is written between measuring and shrinking
	resize(disk.Blocks - disk.Bfree + slack/uint64(disk.Bsize))
	var err error
	for size := 2 * slack; err == nil; size *= 2 { // pods and the agent may be freeing room meanwhile
		err = os.WriteFile(dir+"/ballast", make([]byte, size), 0o644)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		n.Fatalf("filling %s: got %v, want a full disk", dir, err)
	}
	return func() { resize(disk.Blocks) }
}

// A DeadMount is a file system whose server has stopped answering, like a dead
// NFS mount. A process that looks into it cannot be killed until Release.
type DeadMount struct {
	node    *Node
	dir     string
	device  *os.File
	served  chan struct{}
	victims atomic.Int32
}

// MountDead mounts a DeadMount at dir. It is FUSE, spoken just far enough to get past the greeting.
func (n *Node) MountDead(dir string) *DeadMount {
	n.Helper()
	fd, err := syscall.Open("/dev/fuse", syscall.O_RDWR|syscall.O_CLOEXEC|syscall.O_NONBLOCK, 0)
	n.Must(err)
	n.Must(mountNew("fuse", dir, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", fd)))
	m := &DeadMount{node: n, dir: dir, device: os.NewFile(uintptr(fd), "/dev/fuse"), served: make(chan struct{})}
	go m.serve()
	return m
}

func (m *DeadMount) serve() {
	defer close(m.served)
	const opLookup, opInit = 1, 26
	order := binary.NativeEndian
	request := make([]byte, 1<<20)
	for {
		if _, err := m.device.Read(request); err != nil {
			return
		}
		switch order.Uint32(request[4:]) {
		case opInit:
			reply := make([]byte, 16+24) // the header, then the greeting of protocol 7.22
			order.PutUint32(reply, uint32(len(reply)))
			copy(reply[8:16], request[8:16]) // the request's number
			order.PutUint32(reply[16:], 7)
			order.PutUint32(reply[20:], 22)
			_, _ = m.device.Write(reply) // a failure shows as Stuck never being true
		case opLookup:
			// Once a request has been read, the kernel waits for its answer through any signal.
			m.victims.Add(1)
		}
	}
}

// Stuck reports whether a process has been caught.
func (m *DeadMount) Stuck() bool { return m.victims.Load() > 0 }

// Release fails all waiting requests, and unmounts.
func (m *DeadMount) Release() {
	m.node.Helper()
	m.node.Must(m.device.Close())
	<-m.served
	m.node.Must(syscall.Unmount(m.dir, syscall.MNT_DETACH))
}
