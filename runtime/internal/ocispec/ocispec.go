// Package ocispec turns a pod's container into an OCI runtime spec. It only
// computes: read [Build] first, then [ApplySecurityContext] and [ApplyResources].
//
// The spec is written out here rather than derived from containerd's default,
// which differs from a pod's in many small ways (a limit of 1024 open files,
// no_new_privs, a tmpfs over /run, a private /dev/shm).
package ocispec

import (
	"cmp"
	"path"
	"slices"

	imagespec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/opencontainers/runtime-spec/specs-go"
	v1 "k8s.io/api/core/v1"

	"podherd/runtime/internal/podconfig"
)

// Input is all that a spec depends on.
type Input struct {
	Pod       *v1.Pod
	Container *v1.Container
	Image     imagespec.ImageConfig
	User      specs.User
	Hostname  string
	// Env has the variables of the manifest.
	Env podconfig.Env
	// Namespaces are those to join, or to make if they have no path. Of any other kind, the node's is shared.
	Namespaces []specs.LinuxNamespace
	// Binds lists the pod's own files first: a later bind replaces an earlier one at the same place.
	Binds       []Bind
	CgroupsPath string
	CgroupV2    bool
	// Masked lists paths to hide besides the usual ones.
	Masked []string
	// MaxOpenFiles is the hard limit on open files. With zero, both limits are inherited.
	MaxOpenFiles uint64
}

// Build fails only if there is no command to run, or one that is too large.
func Build(in Input) (*specs.Spec, error) {
	args, err := processArgs(in.Container, in.Image, &in.Env)
	if err != nil {
		return nil, err
	}
	namespaces := append([]specs.LinuxNamespace{{Type: specs.MountNamespace}}, in.Namespaces...)
	if in.CgroupV2 {
		namespaces = append(namespaces, specs.LinuxNamespace{Type: specs.CgroupNamespace})
	}
	return &specs.Spec{
		Version: "1.0.2", // older crun refuses a later one
		Root:    &specs.Root{Path: "rootfs"},
		Process: &specs.Process{
			Args: args, Env: processEnv(in), User: in.User, Rlimits: rlimits(in.MaxOpenFiles),
			Cwd:          path.Join("/", cmp.Or(in.Container.WorkingDir, in.Image.WorkingDir)),
			Capabilities: &specs.LinuxCapabilities{Bounding: defaultCapabilities, Permitted: defaultCapabilities, Effective: defaultCapabilities},
			Terminal:     in.Container.TTY,
		},
		Mounts:      mounts(in.Binds),
		Annotations: map[string]string{"io.containerd.runc.v2.group": string(in.Pod.UID)}, // one shim for the pod, unless package task gives it a shared one
		Linux: &specs.Linux{
			Namespaces: namespaces, CgroupsPath: in.CgroupsPath,
			MaskedPaths: slices.Concat(maskedPaths, in.Masked), ReadonlyPaths: readOnlyPaths,
			Resources: &specs.LinuxResources{Devices: deviceRules(in.Binds)}, RootfsPropagation: rootPropagation(in.Binds),
		},
	}, nil
}

var (
	defaultCapabilities = []string{
		"CAP_AUDIT_WRITE", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL", "CAP_MKNOD",
		"CAP_NET_BIND_SERVICE", "CAP_NET_RAW", "CAP_SETFCAP", "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID", "CAP_SYS_CHROOT",
	}
	maskedPaths = []string{
		"/proc/acpi", "/proc/asound", "/proc/interrupts", "/proc/kcore", "/proc/keys", "/proc/latency_stats", "/proc/sched_debug",
		"/proc/scsi", "/proc/timer_list", "/proc/timer_stats", "/sys/firmware", "/sys/devices/virtual/powercap",
	}
	readOnlyPaths = []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"}
)
