package doctor

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/agent"
)

func healthy() (agent.Config, machine) {
	cfg := agent.Config{
		ManifestDir: "/manifests", StateDir: "/state", LogDir: "/logs", Socket: "/agent.sock", Containerd: "/containerd.sock",
		CNIBinDirs: []string{"/cni"}, PodSubnet: netip.MustParsePrefix("10.86.0.0/16"), Bridge: "podherd0",
	}
	return cfg, machine{
		root:              true,
		programs:          []string{"containerd", shim, "runc", "iptables", "nft"},
		containerdVersion: "1.6.20~ds1",
		overlay:           true,
		cgroupVersion:     2,
		controllers:       []string{"cpu", "io", "memory", "pids"},
		cniPlugins:        []string{"portmap"},
		routes:            []route{to("0.0.0.0/0", "eth0"), to("192.168.1.0/24", "eth0"), to("10.86.0.0/16", "podherd0")},
		resolvers:         parseResolvers("nameserver 127.0.0.53\nnameserver 192.168.1.1\n"),
		inotifyInstances:  128,
		inotifyWatches:    8192,
		disks:             []disk{{paths: []string{"/state", "/logs"}, free: 20 * gib}},
		systemd:           true,
		podherdUnit:       parseUnit("KillMode=process\nLoadState=loaded\nUnitFileState=enabled\n"),
		containerdUnit:    parseUnit("KillMode=process\nLoadState=loaded\nUnitFileState=disabled\n"),
	}
}

func to(prefix, device string) route { return route{device, netip.MustParsePrefix(prefix)} }

func TestFindings(t *testing.T) {
	refused := syscall.ECONNREFUSED
	uninstall := func(m *machine, name string) { m.programs = without(m.programs, []string{name}) }
	tests := []struct {
		name    string
		harm    func(*agent.Config, *machine)
		want    string // every finding that is not ok
		mention string
	}{
		{"healthy", func(*agent.Config, *machine) {}, "", ""},
		{"not root", func(_ *agent.Config, m *machine) {
			m.root, m.iptablesErr = false, errors.New("denied")
			m.containerdErr, m.agentErr, m.manifestsErr = fs.ErrPermission, fs.ErrPermission, fs.ErrPermission
		}, "warn root, warn containerd, warn iptables, warn network, warn manifests, warn agent", "sudo"},
		{"containerd stopped", func(_ *agent.Config, m *machine) { m.containerdErr = refused }, "FAIL containerd", "systemctl restart containerd"},
		{"containerd without a unit", func(_ *agent.Config, m *machine) { m.containerdErr, m.containerdUnit = refused, unit{} }, "FAIL containerd", "--private-containerd"},
		{"containerd absent", func(_ *agent.Config, m *machine) {
			m.containerdErr, m.containerdUnit, m.programs = refused, unit{}, []string{"iptables", "nft"}
		}, "FAIL containerd, FAIL runtime", "apt-get install containerd"},
		{"containerd 1.5", func(_ *agent.Config, m *machine) { m.containerdVersion = "v1.5.18" }, "FAIL containerd", "1.6"},
		{"containerd 2", func(_ *agent.Config, m *machine) { m.containerdVersion = "2.0.0+unknown" }, "", ""},
		{"containerd from a commit", func(_ *agent.Config, m *machine) { m.containerdVersion = "abc123" }, "warn containerd", "abc123"},
		{"private containerd before the agent", func(c *agent.Config, m *machine) {
			c.PrivateContainerd, m.containerdErr, m.agentErr, m.podherdUnit.enabled = true, refused, refused, false
		}, "warn service, warn agent", "systemctl enable"},
		{"private containerd dead", func(c *agent.Config, m *machine) { c.PrivateContainerd, m.containerdErr = true, refused }, "FAIL containerd", "log"},
		{"private containerd absent", func(c *agent.Config, m *machine) { c.PrivateContainerd = true; uninstall(m, "containerd") }, "FAIL containerd", "PATH"},
		{"no runc", func(_ *agent.Config, m *machine) { uninstall(m, "runc") }, "FAIL runtime", "apt-get install runc"},
		{"crun alone", func(cfg *agent.Config, m *machine) { uninstall(m, "runc"); cfg.OCIRuntime = "/usr/bin/crun" }, "", ""},
		{"no overlayfs", func(_ *agent.Config, m *machine) { m.overlay = false }, "FAIL overlayfs", "modprobe"},
		{"no cgroups", func(_ *agent.Config, m *machine) { m.controllers = nil }, "FAIL cgroups", "mount"},
		{"Raspberry Pi", func(_ *agent.Config, m *machine) { m.controllers = []string{"cpu", "pids"} }, "warn cgroups", "cgroup_enable=memory"},
		{"own network lacks a plugin", func(c *agent.Config, m *machine) { c.CNIConfDir, m.cniConfPlugins = "/net.d", []string{"ptp"} }, "FAIL cni", "ptp not found in /cni"},
		{"no portmap plugin", func(_ *agent.Config, m *machine) { m.cniPlugins = nil }, "warn cni", "hostPort"},
		{"own network needs only its own plugins", func(c *agent.Config, m *machine) {
			c.CNIConfDir, m.cniConfPlugins, m.cniPlugins = "/net.d", []string{"macvlan"}, []string{"macvlan"}
			m.routes = []route{to("10.86.0.0/16", "eth0")}
			uninstall(m, "iptables")
		}, "", ""},
		{"own network broken", func(c *agent.Config, m *machine) { c.CNIConfDir, m.cniConfErr = "/net.d", errors.New("bad file") }, "FAIL cni", "bad file"},
		{"no iptables", func(_ *agent.Config, m *machine) { uninstall(m, "iptables") }, "FAIL iptables", "apt-get install iptables"},
		{"no nft", func(_ *agent.Config, m *machine) { uninstall(m, "nft") }, "warn nftables", "apt-get install nftables"},
		{"no nat table", func(_ *agent.Config, m *machine) { m.iptablesErr = errors.New("no such table") }, "FAIL iptables", "no such table"},
		{"LAN inside the subnet", func(_ *agent.Config, m *machine) { m.routes = append(m.routes, to("10.86.4.0/24", "eth1")) }, "FAIL subnet", "10.86.4.0/24 on eth1"},
		{"VPN around the subnet", func(_ *agent.Config, m *machine) { m.routes = append(m.routes, to("10.0.0.0/8", "wg0")) }, "warn subnet", "--pod-subnet"},
		{"VPN as default route", func(_ *agent.Config, m *machine) { m.routes = append(m.routes, to("0.0.0.0/1", "tun0")) }, "", ""},
		{"loopback resolver", func(_ *agent.Config, m *machine) { m.resolvers = m.resolvers[:1] }, "warn dns", "loopback"},
		{"no resolver", func(_ *agent.Config, m *machine) { m.resolvers = parseResolvers("# nameserver 192.0.2.1") }, "warn dns", "no nameserver"},
		{"manifests missing", func(_ *agent.Config, m *machine) { m.manifestsErr = fs.ErrNotExist }, "warn manifests", "/manifests"},
		{"manifests is a file", func(_ *agent.Config, m *machine) { m.manifestsErr = syscall.ENOTDIR }, "FAIL manifests", "not a directory"},
		{"inotify used up", func(_ *agent.Config, m *machine) { m.inotifyErr = syscall.EMFILE }, "warn inotify", "max_user_instances=1024"},
		{"inotify low", func(_ *agent.Config, m *machine) { m.inotifyWatches = 100 }, "warn inotify", "max_user_watches"},
		{"disk low", func(_ *agent.Config, m *machine) { m.disks[0].free = 300 * mib }, "warn disk", "300 MiB"},
		{"disk full", func(_ *agent.Config, m *machine) { m.disks[0].free = 0 }, "FAIL disk", "/state, /logs"},
		{"disk out of inodes", func(_ *agent.Config, m *machine) { m.disks[0].outOfInodes = true }, "FAIL disk", "inodes"},
		{"disk read-only", func(_ *agent.Config, m *machine) { m.disks[0].readOnly = true }, "FAIL disk", "remount"},
		{"state in memory", func(_ *agent.Config, m *machine) { m.disks[0].inMemory = true }, "warn disk", "--state-dir"},
		{"logs in memory", func(_ *agent.Config, m *machine) { m.disks[0].inMemory, m.disks[0].paths = true, []string{"/logs"} }, "", ""},
		{"no systemd", func(_ *agent.Config, m *machine) { m.systemd, m.podherdUnit, m.containerdUnit = false, unit{}, unit{} }, "warn service", "podherd drain"},
		{"service absent", func(_ *agent.Config, m *machine) { m.podherdUnit = parseUnit("LoadState=not-found\n") }, "warn service", "make install"},
		{"service kills the keeper", func(_ *agent.Config, m *machine) { m.podherdUnit.killMode = "mixed" }, "warn service", "systemctl edit podherd"},
		{"containerd's unit kills shims", func(_ *agent.Config, m *machine) { m.containerdUnit.killMode = "control-group" }, "warn service", "systemctl edit containerd"},
		{"service down", func(_ *agent.Config, m *machine) { m.agentErr = refused }, "FAIL agent", "journalctl -u podherd"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			cfg, m := healthy()
			tt.harm(&cfg, &m)
			var got []string
			var text string
			for _, f := range runChecks(cfg, m) {
				if (f.Level == OK) != (f.Fix == "") {
					t.Errorf("exactly the findings that are not ok need a fix: %+v", f)
				}
				if f.Level != OK {
					got = append(got, string(f.Level)+" "+f.Check)
					text += f.Detail + " " + f.Fix + "\n"
				}
			}
			if list(got) != tt.want || !strings.Contains(text, tt.mention) {
				t.Errorf("got %q, want %q with a mention of %q:\n%s", list(got), tt.want, tt.mention, text)
			}
		})
	}
}

func TestPrint(t *testing.T) {
	var out strings.Builder
	err := Print(&out, []Finding{
		{Check: "root", Level: OK, Detail: "fine"},
		{Check: "containerd", Level: Failure, Detail: "two\nlines\x1b[2J", Fix: "mend\u009b\u202eit"},
	})
	want := "ok    root        fine\nFAIL  containerd  two lines [2J\n                  Fix: mend \\u202eit\n"
	if err != nil || out.String() != want {
		t.Errorf("got %v and\n%s\nwant\n%s", err, &out, want)
	}
}

func TestParseRoutes(t *testing.T) {
	hex := func(addr ...byte) string { return fmt.Sprintf("%08X", binary.NativeEndian.Uint32(addr)) }
	got := parseRoutes("Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\tMTU\tWindow\tIRTT\n" +
		"eth0\t00000000\t" + hex(192, 168, 16, 1) + "\t0003\t0\t0\t0\t00000000\t0\t0\t0\n" +
		"eth0\t" + hex(192, 168, 16, 0) + "\t00000000\t0001\t0\t0\t0\t" + hex(255, 255, 240, 0) + "\t0\t0\t0\n")
	if want := []route{to("0.0.0.0/0", "eth0"), to("192.168.16.0/20", "eth0")}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestServiceFlags(t *testing.T) {
	for defaults, want := range map[string]string{
		"":                                       "",
		"# PODHERD_FLAGS=\"--bridge a\"\n":       "",
		"PODHERD_FLAGS=--bridge=a":               "--bridge=a",
		"X=1\n  PODHERD_FLAGS='--bridge a'\n":    "--bridge, a",
		"PODHERD_FLAGS=\"--a \\\n --b\n --c\"\n": "--a, --b, --c",
		"PODHERD_FLAGS=--a\nPODHERD_FLAGS=--b\n": "--b",
	} {
		if got := list(ServiceFlags(defaults)); got != want {
			t.Errorf("%q: got %q, want %q", defaults, got, want)
		}
	}
}

func writeFiles(t *testing.T, mode fs.FileMode, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), mode); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestConfiguredPlugins(t *testing.T) {
	const single = `{"type": "macvlan", "ipam": {"type": "dhcp"}}`
	const chain = `{"plugins": [{"type": "ptp", "ipam": {"type": "static"}}, {"type": "tuning"}, {"type": "tuning"}]}`
	for want, files := range map[string]map[string]string{
		"macvlan, dhcp":                   {"a.conf": single},
		"ptp, static, tuning":             {"0-README": "", "1.conflist": chain, "2.conf": single},
		"a.conf: not a CNI configuration": {"a.conf": "{"},
		"a.json: names no plugin":         {"a.json": "{}"},
		"has no .conflist":                {},
	} {
		names, err := configuredPlugins(writeFiles(t, 0o644, files))
		if list(names) != want && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("got %q and %v, want %q", names, err, want)
		}
	}
}

func TestOnlyExecutablesArePlugins(t *testing.T) {
	got := programsIn([]string{
		filepath.Join(t.TempDir(), "absent"),
		writeFiles(t, 0o755, map[string]string{"bridge": ""}),
		writeFiles(t, 0o644, map[string]string{"portmap": ""}),
	})
	if list(got) != "bridge" {
		t.Errorf("got %q, want only bridge", got)
	}
}

func TestCgroups(t *testing.T) {
	for want, files := range map[string]map[string]string{
		"2 [cpu pids]":           {"cgroup.controllers": "cpu pids\n", "memory.stat": ""},
		"1 [cpu cpuacct memory]": {"cpu,cpuacct": "", "memory": ""},
		"1 []":                   {},
	} {
		if got := fmt.Sprint(cgroups(writeFiles(t, 0o644, files))); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestFoldersStillToBeMadeShareTheirParentsDisk(t *testing.T) {
	dir := t.TempDir()
	folders := []string{filepath.Join(dir, "state"), filepath.Join(dir, "log", "pods")}
	got := disks(folders)
	if len(got) != 1 || got[0].err != nil || got[0].free == 0 || !slices.Equal(got[0].paths, folders) {
		t.Errorf("got %+v, want one disk with room for both", got)
	}
}

func TestAskingOverSockets(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	ask := func(context.Context, string) (string, error) { return "2.0.0", nil }
	if _, err := askContainerd(t.Context(), socket, ask); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("containerd without a socket: got %v", err)
	}
	if _, err := listFromAgent[v1.Pod](t.Context(), socket, "pods"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("agent without a socket: got %v", err)
	}

	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	statuses := make(chan int, 1)
	server := &httptest.Server{Listener: listener, Config: &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(<-statuses)
			fmt.Fprint(w, `{"items": []}`)
		}),
	}}
	server.Start()
	defer server.Close()

	if version, err := askContainerd(t.Context(), socket, ask); err != nil || version != "2.0.0" {
		t.Errorf("containerd with a socket: got %q and %v", version, err)
	}
	for status, answers := range map[int]bool{http.StatusOK: true, http.StatusServiceUnavailable: false} {
		statuses <- status
		if _, err := listFromAgent[v1.Pod](t.Context(), socket, "pods"); (err == nil) != answers {
			t.Errorf("status %d: got %v", status, err)
		}
	}
}
