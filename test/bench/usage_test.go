//go:build root

package bench

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"podherd/test/internal/node"
)

// number returns the figure after key in a file of the kernel's, or 0 if the process has just ended.
func number(path, key string) float64 {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == key {
			value, _ := strconv.ParseFloat(fields[1], 64)
			return value
		}
	}
	return 0
}

func proc(pid int, file string) string { return fmt.Sprintf("/proc/%d/%s", pid, file) }

// rss and pss are in MiB.
func rss(pid int) float64 { return number(proc(pid, "smaps_rollup"), "Rss:") / 1024 }
func pss(pid int) float64 { return number(proc(pid, "smaps_rollup"), "Pss:") / 1024 }

func descriptors(pid int) float64 {
	open, _ := os.ReadDir(proc(pid, "fd"))
	return float64(len(open))
}

// cpu is the time that a process has run, in milliseconds, without its children.
func cpu(pid int) float64 {
	const scheduled = 2 // the kind of clock that clock_getcpuclockid(3) returns
	var used unix.Timespec
	_ = unix.ClockGettime(int32(^pid<<3|scheduled), &used)
	return milliseconds(time.Duration(used.Nano()))
}

// childrenCPU is that of the children which a process has waited for, such as CNI plugins.
func childrenCPU(n *node.Node, pid int) float64 {
	const cutime, tick = 13, 10 // counted from the field after the name; milliseconds
	stat := n.ReadFile(proc(pid, "stat"))
	var user, system float64
	_, err := fmt.Sscan(strings.Join(strings.Fields(stat[strings.LastIndex(stat, ")")+1:])[cutime:], " "), &user, &system)
	n.Must(err)
	return (user + system) * tick
}

// switches counts the context switches of each of a process's threads.
func switches(pid int) map[string]float64 {
	threads, _ := filepath.Glob(proc(pid, "task/*/status"))
	counts := map[string]float64{}
	for _, status := range threads {
		counts[status] = number(status, "voluntary_ctxt_switches:") + number(status, "nonvoluntary_ctxt_switches:")
	}
	return counts
}

func sum(pids []int, figure func(pid int) float64) (total float64) {
	for _, pid := range pids {
		total += figure(pid)
	}
	return total
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// nodeCPU is the time that all in the node has run, this program included.
func nodeCPU(n *node.Node) time.Duration {
	if v1, err := os.ReadFile("/sys/fs/cgroup/cpuacct/cpuacct.usage"); err == nil {
		used, err := time.ParseDuration(strings.TrimSpace(string(v1)) + "ns")
		n.Must(err)
		return used
	}
	return time.Duration(number("/sys/fs/cgroup/cpu.stat", "usage_usec")) * time.Microsecond
}

// watchCPU returns a function that gives the node's load since, in percent of a core.
func watchCPU(n *node.Node) func() float64 {
	used, began := nodeCPU(n), time.Now()
	return func() float64 { return 100 * float64(nodeCPU(n)-used) / float64(time.Since(began)) }
}

// supervisors groups every process but the test's and the apps' by its role, such as "podherd log-keeper".
func supervisors(n *node.Node) map[string][]int {
	roles := map[string][]int{}
	for _, p := range n.Processes("") {
		argv := append(strings.Fields(p.Command), "")
		role := filepath.Base(argv[0])
		if slices.Contains([]string{"sh", "httpd"}, role) || p.Command == "sleep 3600 " { // the last is in the script idle
			continue
		}
		if role == "podherd" || role == "exe" {
			role = "podherd " + argv[1]
		}
		roles[role] = append(roles[role], p.PID)
	}
	return roles
}

func supervisionPSS(n *node.Node) (total float64) {
	for _, pids := range supervisors(n) {
		total += sum(pids, pss)
	}
	return total
}

// folderSize leaves out what is mounted below root, and what goes while it counts.
func folderSize(root string) (kibibytes, entries float64) {
	var top unix.Stat_t
	_ = unix.Stat(root, &top)
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, _ error) error {
		var stat unix.Stat_t
		if unix.Lstat(path, &stat) != nil {
			return nil
		}
		entries++
		if entry.Type().IsRegular() && stat.Dev == top.Dev {
			kibibytes += float64(stat.Size) / 1024
		}
		if entry.IsDir() && stat.Dev != top.Dev {
			return fs.SkipDir
		}
		return nil
	})
	return kibibytes, entries
}
