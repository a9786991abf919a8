package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"podherd/agent"
	"podherd/runtime"
)

const (
	shim = "containerd-shim-runc-v2"
	// timeout is how long any one daemon or program gets to answer.
	timeout = 10 * time.Second
)

// machine is everything that the checks know.
type machine struct {
	root     bool
	programs []string // those of interest that were found
	crun     crun

	containerdVersion string
	containerdErr     error
	agentErr          error
	pods              []v1.Pod
	services          []v1.Service
	link              agent.Link
	linkErr           error

	overlay       bool
	cgroupVersion int
	controllers   []string

	cniPlugins     []string // installed
	cniConfPlugins []string // named by the user's own configuration
	cniConfErr     error
	iptablesErr    error
	nftErr         error
	routes         []route
	resolvers      []netip.Addr
	traffic        traffic

	manifestsErr     error
	inotifyErr       error
	inotifyInstances int
	inotifyWatches   int
	disks            []disk

	systemd        bool
	podherdUnit    unit
	containerdUnit unit
}

func (m machine) has(program string) bool { return slices.Contains(m.programs, program) }

// disk is one filesystem, and those of the agent's folders that are on it.
type disk struct {
	paths       []string
	device      uint64
	free        uint64
	outOfInodes bool
	readOnly    bool
	inMemory    bool
	err         error
}

type unit struct {
	loaded, enabled bool
	killMode        string
}

func inspect(ctx context.Context, cfg agent.Config) machine {
	m := machine{
		root:             os.Geteuid() == 0,
		crun:             inspectCrun(ctx),
		overlay:          hasOverlay(ctx),
		cniPlugins:       programsIn(cfg.CNIBinDirs),
		routes:           parseRoutes(read("/proc/net/route")),
		resolvers:        resolvers(),
		inotifyErr:       tryInotify(),
		inotifyInstances: readNumber("/proc/sys/fs/inotify/max_user_instances"),
		inotifyWatches:   readNumber("/proc/sys/fs/inotify/max_user_watches"),
	}
	for _, name := range []string{"containerd", shim, "runc", "iptables", "nft"} {
		if findProgram(name) != "" {
			m.programs = append(m.programs, name)
		}
	}
	m.pods, m.agentErr = listFromAgent[v1.Pod](ctx, cfg.Socket, "pods")
	if m.agentErr == nil {
		m.services, m.agentErr = listFromAgent[v1.Service](ctx, cfg.Socket, "services")
	}
	_, m.nftErr = run(ctx, "nft", "list", "tables")
	m.containerdVersion, m.containerdErr = askContainerd(ctx, cfg.Containerd, runtime.ContainerdVersion)
	m.cgroupVersion, m.controllers = cgroups("/sys/fs/cgroup")
	_, m.manifestsErr = os.ReadDir(cfg.ManifestDir)

	if cfg.CNIConfDir != "" {
		m.cniConfPlugins, m.cniConfErr = configuredPlugins(cfg.CNIConfDir)
	} else {
		_, m.iptablesErr = run(ctx, "iptables", "--wait", "--table", "nat", "--list-rules", "POSTROUTING")
		if m.root {
			m.traffic = inspectTraffic(ctx, cfg)
		}
	}

	folders := []string{cfg.StateDir, cfg.LogDir}
	if _, err := os.Stat("/var/lib/containerd"); err == nil && !cfg.PrivateContainerd {
		folders = append(folders, "/var/lib/containerd")
	}
	m.disks = disks(folders)

	if _, err := os.Stat("/run/systemd/system"); err == nil {
		m.systemd = true
		m.podherdUnit = askSystemd(ctx, "podherd.service")
		m.containerdUnit = askSystemd(ctx, "containerd.service")
	}
	return m
}

func askContainerd(ctx context.Context, socket string, version func(context.Context, string) (string, error)) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// A plain dial fails at once, and with an error that tells a missing socket from a forbidden one.
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return "", err
	}
	_ = conn.Close()
	return version(ctx, socket)
}

func listFromAgent[T any](ctx context.Context, socket, plural string) ([]T, error) {
	client := http.Client{Timeout: timeout, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://podherd/api/v1/"+plural, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err) // the URL is made up, and would only confuse
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s says %s", socket, response.Status)
	}
	var list struct{ Items []T }
	if err := json.NewDecoder(response.Body).Decode(&list); err != nil {
		return nil, fmt.Errorf("read the %s from %s: %w", plural, socket, err)
	}
	return list.Items, nil
}

// askSystemd reports a unit that systemd cannot show as not loaded.
func askSystemd(ctx context.Context, name string) unit {
	out, _ := run(ctx, "systemctl", "show", "--property=LoadState,UnitFileState,KillMode", name)
	return parseUnit(out)
}

func parseUnit(properties string) unit {
	var u unit
	for line := range strings.Lines(properties) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), "="); key {
		case "LoadState":
			u.loaded = value == "loaded"
		case "UnitFileState":
			u.enabled = value == "enabled"
		case "KillMode":
			u.killMode = value
		}
	}
	return u
}

func hasOverlay(ctx context.Context) bool {
	if slices.Contains(strings.Fields(read("/proc/filesystems")), "overlay") {
		return true
	}
	_, err := run(ctx, "modprobe", "--dry-run", "overlay")
	return err == nil
}

func cgroups(root string) (version int, controllers []string) {
	if data, err := os.ReadFile(filepath.Join(root, "cgroup.controllers")); err == nil {
		return 2, strings.Fields(string(data))
	}
	entries, _ := os.ReadDir(root) // an error shows as no controllers, which the check reports
	for _, entry := range entries {
		controllers = append(controllers, strings.Split(entry.Name(), ",")...)
	}
	return 1, controllers
}

// resolvers looks past systemd-resolved's loopback stub, as the agent does.
func resolvers() []netip.Addr {
	addrs := parseResolvers(read("/etc/resolv.conf"))
	if slices.ContainsFunc(addrs, netip.Addr.IsLoopback) {
		addrs = append(addrs, parseResolvers(read("/run/systemd/resolve/resolv.conf"))...)
	}
	return addrs
}

// configuredPlugins reads the first configuration in dir, which is the one that CNI runtimes use.
func configuredPlugins(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if !slices.Contains([]string{".conflist", ".conf", ".json"}, filepath.Ext(entry.Name())) {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		names, err := parseCNIPlugins(data)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		return names, nil
	}
	return nil, fmt.Errorf("%s has no .conflist, .conf or .json file", dir)
}

func tryInotify() error {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	if err != nil {
		return err
	}
	return unix.Close(fd)
}

func disks(folders []string) []disk {
	var all []disk
	for _, folder := range folders {
		d := diskUnder(folder)
		same := slices.IndexFunc(all, func(other disk) bool {
			return d.err == nil && other.err == nil && other.device == d.device && other.readOnly == d.readOnly
		})
		if same < 0 {
			same, all = len(all), append(all, d)
		}
		all[same].paths = append(all[same].paths, folder)
	}
	return all
}

// diskUnder describes the filesystem that holds path, or will once the agent has created it.
func diskUnder(path string) disk {
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	if parent := filepath.Dir(path); errors.Is(err, fs.ErrNotExist) && parent != path {
		return diskUnder(parent)
	}
	var usage unix.Statfs_t
	if err == nil {
		err = unix.Statfs(path, &usage)
	}
	if err != nil {
		return disk{err: fmt.Errorf("%s: %w", path, err)}
	}
	return disk{
		device:      stat.Dev,
		free:        usage.Bfree * uint64(usage.Bsize), // root may use the reserved blocks
		outOfInodes: usage.Files > 0 && usage.Ffree == 0,
		readOnly:    usage.Flags&unix.ST_RDONLY != 0,
		inMemory:    usage.Type == unix.TMPFS_MAGIC,
	}
}

// findProgram also looks where a service would, since a user's PATH often lacks sbin.
func findProgram(name string) string {
	for _, dir := range []string{"", "/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"} {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path
		}
	}
	return ""
}

func programsIn(dirs []string) []string {
	var names []string
	for _, dir := range dirs {
		entries, _ := os.ReadDir(dir) // most of the usual folders are absent on any one machine
		for _, entry := range entries {
			if info, err := os.Stat(filepath.Join(dir, entry.Name())); err == nil && !info.IsDir() && info.Mode()&0o111 != 0 {
				names = append(names, entry.Name())
			}
		}
	}
	return names
}

func run(ctx context.Context, name string, args ...string) (string, error) {
	path := findProgram(name)
	if path == "" {
		return "", fmt.Errorf("%s: %w", name, exec.ErrNotFound)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	out, err := exec.CommandContext(ctx, path, args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s (%w)", strings.TrimSpace(string(out)), err)
	}
	return string(out), nil
}

// read treats a file that cannot be read as empty, which the checks then report.
func read(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}

func readNumber(path string) int {
	n, _ := strconv.Atoi(strings.TrimSpace(read(path)))
	return n
}
