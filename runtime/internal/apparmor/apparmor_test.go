package apparmor

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

// denied reads the deny rules as AppArmor does.
func denied(path string, access rune) bool {
	glob := strings.NewReplacer("**", ".*", "*", "[^/]*", "{", "(", "}", ")", ",", "|")
	for _, rule := range regexp.MustCompile(`deny (/\S+) (\w+),`).FindAllStringSubmatch(rules, -1) {
		if strings.ContainsRune(rule[2], access) && regexp.MustCompile("^"+glob.Replace(rule[1])+"$").MatchString(path) {
			return true
		}
	}
	return false
}

func TestWhatIsDenied(t *testing.T) {
	for _, want := range []struct {
		access rune
		denied bool
		paths  string
	}{
		{'w', false, "/proc/1/oom_score_adj /proc/4194303/task/7/comm /proc/sys/kernel/shmmax /sys/fs/cgroup/a/cgroup.procs /etc/passwd /system/x"},
		{'w', true, "/proc/mtrr /proc/irq/1/smp_affinity /proc/scsi/scsi /proc/sysvipc/shm /proc/sys/vm/drop_caches /proc/sys/net/ipv4/ip_forward " +
			"/proc/sys/kernel/core_pattern /proc/sys/kernel/sysrq /proc/sys/kernel/keys/maxkeys /sys/kernel/uevent_helper /sys/fs/bpf/x /sys/firmware/x"},
		{'r', false, "/proc/meminfo /proc/sys/kernel/pid_max /sys/class/net/eth0/mtu /sys/kernel/mm/transparent_hugepage/enabled"},
		{'r', true, "/proc/kcore /sys/firmware/efi/x /sys/kernel/security/apparmor/profiles /sys/devices/virtual/powercap/a/energy_uj"},
	} {
		for path := range strings.FieldsSeq(want.paths) {
			if got := denied(path, want.access); got != want.denied {
				t.Errorf("%c on %s: denied is %v", want.access, path, got)
			}
		}
	}
}

func TestOnlyPolicyFilesThatExistAreNamed(t *testing.T) {
	for _, has := range []bool{false, true} {
		text := profile(func(string) bool { return has }, "an agent")
		for _, file := range []string{"<abi/3.0>", "<tunables/global>", "<abstractions/base>"} {
			if strings.Contains(text, file) != has {
				t.Errorf("%s exists: %v, in:\n%s", file, has, text)
			}
		}
		if !strings.Contains(text, `signal (receive) peer="an agent",`) {
			t.Errorf("the agent cannot signal containers:\n%s", text)
		}
	}
}

func TestStackedLabelsArePeers(t *testing.T) {
	text := profile(func(string) bool { return true }, "")
	for _, rule := range []string{"signal (send,receive)", "ptrace (trace,tracedby,read,readby)"} {
		for _, peer := range []string{"podherd-default", "podherd-default//&*"} {
			if !strings.Contains(text, rule+" peer="+peer+",\n") {
				t.Errorf("no %s for %s in:\n%s", rule, peer, text)
			}
		}
	}
}

func TestProfileIsReplacedOnlyWhenItHasChanged(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	parser := "#!/bin/sh\nread -r text; echo $1 $text >>" + dir + "/calls; [ $text != refused ]"
	if err := os.WriteFile(dir+"/apparmor_parser", []byte(parser), 0o700); err != nil {
		t.Fatal(err)
	}
	// The first release left no record.
	for _, text := range []string{"one", "one", "refused", "refused", "two", "two"} {
		if err := update(dir+"/record", text); (err != nil) != (text == "refused") {
			t.Errorf("%s: %v", text, err)
		}
	}
	const want = "--replace one\n--replace refused\n--replace refused\n--replace two\n"
	if calls, err := os.ReadFile(dir + "/calls"); string(calls) != want {
		t.Errorf("the parser got %q, %v; want %q", calls, err, want)
	}
}
