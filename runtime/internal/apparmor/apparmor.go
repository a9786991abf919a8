// Package apparmor keeps the default AppArmor profile loaded. [LoadDefault]
// and [UpdateDefault] block while apparmor_parser runs, for a minute at most.
//
// containerd has a package for this, but it uses text/template, which makes
// the linker keep every exported method of every type: 6 MB of the agent's memory.
package apparmor

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/singleflight"

	"podherd/runtime/internal/procs"
)

// Default is the name of the profile for containers that ask for no other.
const Default = "podherd-default"

// rules allow all but mounts and the parts of /proc and /sys that concern the
// whole machine. AppArmor has no "all except", so those globs list the ways to spell something else.
const rules = `
  file,
  network,
  capability,
  umount,
  deny mount,

  signal (send,receive) peer=` + Default + `,
  ptrace (trace,tracedby,read,readby) peer=` + Default + `,
  # The label of a process that came in by exec, or has no_new_privs, may be stacked on the runtime's.
  signal (send,receive) peer=` + Default + `//&*,
  ptrace (trace,tracedby,read,readby) peer=` + Default + `//&*,

  # Writable in /proc: the folders of processes, and sys/kernel/shm*.
  deny /proc/* w,
  deny /proc/{[^0-9s/],s[^y/],sy[^s/],sys[^/]}*/** w,
  deny /proc/sys/{[^k/],k[^e/]}** w,
  deny /proc/sys/kernel/{[^s/],s[^h/],sh[^m/]}** w,
  deny /proc/{kcore,sysrq-trigger} rwklx,

  # Writable in /sys: fs/cgroup.
  deny /sys/{[^f/],f[^s/]}*/** wklx,
  deny /sys/fs/{[^c/],c[^g/]}*/** wklx,
  deny /sys/{firmware,kernel/security,devices/virtual/powercap}/** rwklx,
`

// profile uses the node's own policy files where it has them. own is the profile that the agent runs under.
func profile(has func(policyFile string) bool, own string) string {
	var text strings.Builder
	if has("abi/3.0") { // later versions leave Unix sockets out of "network"
		text.WriteString("abi <abi/3.0>,\n")
	}
	common := has("tunables/global") && has("abstractions/base")
	if common {
		text.WriteString("#include <tunables/global>\n")
	}
	text.WriteString("profile " + Default + " flags=(attach_disconnected,mediate_deleted) {\n")
	if common {
		text.WriteString("  #include <abstractions/base>\n")
	}
	for _, sender := range []string{"unconfined", "runc", "crun", own} {
		if sender != "" {
			fmt.Fprintf(&text, "  signal (receive) peer=%q,\n", sender)
		}
	}
	return text.String() + rules + "}\n"
}

// Loaded reports whether the kernel has a profile of that name.
func Loaded(name string) (bool, error) {
	all, err := os.ReadFile("/sys/kernel/security/apparmor/profiles")
	return strings.Contains("\n"+string(all), "\n"+name+" ("), err
}

var loading singleflight.Group

// LoadDefault loads the profile, unless the kernel has it. Concurrent calls share one run
// of the parser. The file at record keeps the loaded text, and must not outlast a reboot.
func LoadDefault(record string) error {
	_, err, _ := loading.Do(Default, func() (any, error) {
		if loaded, err := Loaded(Default); loaded || err != nil {
			return nil, err
		}
		return nil, load(record, nodeProfile())
	})
	return err
}

// UpdateDefault replaces a profile that another version of podherd loaded. Running containers get the new rules.
func UpdateDefault(record string) error {
	if loaded, err := Loaded(Default); !loaded {
		return err
	}
	return update(record, nodeProfile())
}

func update(record, text string) error {
	if loaded, _ := os.ReadFile(record); string(loaded) == text {
		return nil
	}
	return load(record, text)
}

func load(record, text string) error {
	if _, err := procs.Run(time.Minute, text, "apparmor_parser", "--replace", "--skip-cache"); err != nil {
		return err
	}
	_ = os.WriteFile(record, []byte(text), 0o600) // without it, the next agent only loads the profile again
	return nil
}

func nodeProfile() string {
	label, _ := os.ReadFile("/proc/self/attr/current") // such as "name (enforce)"
	own, _, _ := strings.Cut(strings.TrimSpace(string(label)), " (")
	return profile(func(file string) bool {
		_, err := os.Stat("/etc/apparmor.d/" + file)
		return err == nil
	}, own)
}
