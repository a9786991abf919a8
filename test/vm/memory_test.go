//go:build vm

package vm

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// processKinds sorts processes by their command line. The first match counts.
var processKinds = []struct {
	name    string
	command *regexp.Regexp
}{
	{"The agent", regexp.MustCompile(`^\S*podherd agent`)},
	{"The log keeper and the name server", regexp.MustCompile(`log-keeper|name-server`)},
	{"containerd", regexp.MustCompile(`^\S*containerd$`)},
	{"Its shims", regexp.MustCompile(`^\S*containerd-shim`)},
	{"The pods' own", regexp.MustCompile(`httpd`)},
	{"systemd and the rest", regexp.MustCompile(``)},
}

// pss is what some processes take, in MiB.
type pss struct {
	processes       int
	anonymous, file float64
}

// mebibytes reads the figure after key in a text such as /proc/meminfo.
func (m machine) mebibytes(text, key string) float64 {
	m.t.Helper()
	_, rest, _ := strings.Cut(text, key+":")
	var kibibytes float64
	if _, err := fmt.Sscan(rest, &kibibytes); err != nil {
		m.t.Fatalf("no %s in:\n%s", key, text)
	}
	return kibibytes / 1024
}

// pssByKind follows the order of processKinds.
func (m machine) pssByKind() []pss {
	m.t.Helper()
	// A kernel thread has no memory to show, and a process may end meanwhile.
	rollups := strings.Split(m.sh("cd /proc; grep -sE '^Pss_(Anon|File):' [0-9]*/smaps_rollup || true"), "\n")
	kinds := make([]pss, len(processKinds))
	for line := range strings.Lines(m.sh("ps -ww -eo pid=,args=")) {
		pid, command, _ := strings.Cut(strings.TrimSpace(line), " ")
		first := slices.IndexFunc(rollups, func(line string) bool { return strings.HasPrefix(line, pid+"/") })
		if first < 0 {
			continue
		}
		for i, kind := range processKinds {
			if kind.command.MatchString(command) {
				kinds[i].processes++
				kinds[i].anonymous += m.mebibytes(rollups[first], "Pss_Anon")
				kinds[i].file += m.mebibytes(rollups[first+1], "Pss_File")
				break
			}
		}
	}
	return kinds
}

// watchMemory notes MemAvailable every second, until the machine is shut down.
func (m machine) watchMemory() {
	m.t.Helper()
	m.sh("systemd-run --quiet sh -c 'exec free --kibi --seconds 1 >>/run/free'")
	m.waitOutput("test -s /run/free", "")
}

// reportMemory logs who has the machine's memory. It must come after watchMemory.
func (m machine) reportMemory(when string) {
	m.t.Helper()
	meminfo := m.sh("cat /proc/meminfo")
	var report strings.Builder
	for _, key := range []string{"MemTotal", "MemAvailable", "MemFree", "AnonPages", "Mapped", "Shmem", "SUnreclaim", "KernelStack", "PageTables", "Percpu"} {
		fmt.Fprintf(&report, "%-36s %5.1f\n", key, m.mebibytes(meminfo, key))
	}
	least := m.number("{ awk '/^Mem:/ { print $NF }' /run/free; awk '/^MemAvailable:/ { print $2 }' /proc/meminfo; } | sort -n | head -n 1; : >/run/free")
	fmt.Fprintf(&report, "%-36s %5.1f\n", "Least available since last report", float64(least)/1024)
	fmt.Fprintf(&report, "%-36s %5.1f\n", "In /run", float64(m.number("df --output=used -k /run | tail -n 1"))/1024)
	fmt.Fprintf(&report, "\n%-36s %9s %9s %5s\n", "PSS", "processes", "anonymous", "file")
	for i, kind := range m.pssByKind() {
		fmt.Fprintf(&report, "%-36s %9d %9.1f %5.1f\n", processKinds[i].name, kind.processes, kind.anonymous, kind.file)
	}
	m.t.Logf("MiB %s:\n%s", when, &report)
}

// number runs a script that prints one.
func (m machine) number(script string) int {
	m.t.Helper()
	n, err := strconv.Atoi(m.sh(script))
	m.must(err)
	return n
}
