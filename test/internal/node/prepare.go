package node

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// The node's name, and the address of its only outward link.
const (
	Hostname = "node"
	Address  = "192.0.2.10"
)

// Checkout is where the node sees the project's files.
const Checkout = testDir + "/checkout"

// The test's own files. Unlike /run, they outlast PowerCut.
const (
	testDir  = "/tmp/test"
	toolsDir = Checkout + "/.cache"
	traceDir = testDir + "/traces"
)

// prepareNode turns fresh namespaces into a bare machine. Whatever is written there
// lands in memory, so there is nothing to clear away on the host.
func prepareNode(checkout string) error {
	groups, err := hierarchies()
	if err != nil {
		return err
	}
	// The checkout may be under one of the folders that are about to be hidden.
	if err := os.Chdir(checkout); err != nil {
		return err
	}
	if err := syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("detach from the host's mounts: %w", err)
	}
	for _, step := range []func() error{
		mountPrivateFolders,
		func() error { return mountCgroups(groups) },
		func() error { return syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_SHARED, "") },
		setEnvironment,
		setNames,
		setNetwork,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func mountNew(kind, target, options string) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	if err := syscall.Mount(kind, target, kind, 0, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", kind, target, err)
	}
	return nil
}

func mountPrivateFolders() error {
	syscall.Umask(0o022)
	if err := errors.Join(mountNew("proc", "/proc", ""), mountNew("sysfs", "/sys", ""), mountNew("tmpfs", "/tmp", "")); err != nil {
		return err
	}
	if err := os.MkdirAll(Checkout, 0o755); err != nil {
		return err
	}
	if err := syscall.Mount(".", Checkout, "", syscall.MS_BIND, ""); err != nil {
		return fmt.Errorf("bind the checkout: %w", err)
	}
	// These keep the host's files, and take changes privately.
	for _, folder := range []string{"/etc", "/opt"} {
		upper, work := testDir+folder+"/upper", testDir+folder+"/work"
		err := errors.Join(os.MkdirAll(upper, 0o755), os.MkdirAll(work, 0o755),
			mountNew("overlay", folder, "lowerdir="+folder+",upperdir="+upper+",workdir="+work))
		if err != nil {
			return err
		}
	}
	for _, folder := range []string{"/run", "/var/lib", "/var/log", "/etc/podherd", "/etc/containerd"} {
		if err := mountNew("tmpfs", folder, "mode=755"); err != nil {
			return err
		}
	}
	return os.Chdir("/")
}

// setEnvironment drops the caller's proxies, sockets and scratch folders.
func setEnvironment() error {
	path := toolsDir + "/bin:" + os.Getenv("PATH")
	os.Clearenv()
	return errors.Join(
		os.Setenv("PATH", path),
		os.Setenv("DOCKER_CONFIG", DockerConfigDir),
		os.Setenv("GORACE", "atexit_sleep_ms=0 log_path="+raceReports),
	)
}

func setNames() error {
	err := syscall.Sethostname([]byte(Hostname))
	for path, text := range map[string]string{
		"/etc/hosts":       "127.0.0.1 localhost\n" + Address + " " + Hostname + "\n",
		"/etc/resolv.conf": "nameserver " + Address + "\n",
	} {
		// Removed first, because the host's may be a link.
		err = errors.Join(err, os.RemoveAll(path), os.WriteFile(path, []byte(text), 0o644))
	}
	return err
}

// setNetwork ends the default route at a bridge with no ports, so no packet leaves.
func setNetwork() error {
	cmd := exec.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(`link set lo up
		link add uplink type bridge
		link set uplink up
		address add ` + Address + `/24 dev uplink
		route add default dev uplink
`)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("ip: %w: %s", err, output)
	}
	// A new namespace inherits the host's value.
	return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("0"), 0)
}
