//go:build root

package bench

import (
	"fmt"
	"regexp"
	"runtime"
	"strings"

	"podherd/test/internal/node"
)

// machine describes the hardware, and the software that all agents share.
func machine(n *node.Node) string {
	model := runtime.GOARCH
	if found := regexp.MustCompile(`(?m)^model name\s*: (.+)`).FindStringSubmatch(n.ReadFile("/proc/cpuinfo")); found != nil {
		model = found[1]
	}
	cgroups := "v1"
	if strings.HasPrefix(n.ReadFile("/proc/self/cgroup"), "0::") {
		cgroups = "v2"
	}
	return fmt.Sprintf("%d cores of %s, %.0f GiB, Linux %s, cgroup %s, state on %s, containerd %s",
		runtime.NumCPU(), model, number("/proc/meminfo", "MemTotal:")/(1<<20),
		strings.TrimSpace(n.ReadFile("/proc/sys/kernel/osrelease")), cgroups, filesystem(n),
		version(n, "containerd"))
}

func runtimeVersion(n *node.Node) string { return *ociRuntime + " " + version(n, *ociRuntime) }

// version picks the number out of what a program says to --version. A build from git may have only a hash.
func version(n *node.Node, program string) string {
	line, _, _ := strings.Cut(n.Exec(program, "--version"), "\n")
	if found := regexp.MustCompile(`\bv?(\d+\.\d+\.\d+[-\w.]*)`).FindStringSubmatch(line); found != nil {
		return found[1]
	}
	return line[strings.LastIndex(line, " ")+1:]
}

// heading is the line under which figures of podherd alone are printed.
func heading(n *node.Node) string {
	return fmt.Sprintf("podherd %s on %s, %s.\n\n", version(n, podherd), machine(n), runtimeVersion(n))
}
