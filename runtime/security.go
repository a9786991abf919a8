package runtime

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/containerd/v2/contrib/seccomp"
	kernel "github.com/containerd/containerd/v2/pkg/apparmor"
	"github.com/containerd/containerd/v2/pkg/cap"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/opencontainers/runtime-spec/specs-go"
	v1 "k8s.io/api/core/v1"

	"podherd/runtime/internal/apparmor"
	"podherd/runtime/internal/images"
	"podherd/runtime/internal/ocispec"
)

const reasonConfigError = "CreateContainerConfigError"

// privileges are the most that the agent can give to a container.
type privileges struct {
	capabilities []string
	minOOMScore  int
}

func detectPrivileges() (*privileges, error) {
	held, err := cap.Current()
	if err != nil {
		return nil, fmt.Errorf("examine the machine: %w", err)
	}
	p := &privileges{capabilities: held, minOOMScore: -1000}
	if !slices.Contains(held, "CAP_SYS_RESOURCE") { // as inside a container: nobody may go below their own score
		own, _ := os.ReadFile("/proc/self/oom_score_adj")
		p.minOOMScore, _ = strconv.Atoi(strings.TrimSpace(string(own)))
	}
	return p, nil
}

func (r *Runtime) user(ctx context.Context, run Run, image images.Image) (specs.User, error) {
	pod := run.Pod
	name, err := ocispec.UserName(ocispec.Effective(pod, run.container()), image.Config.User)
	if err != nil {
		label := fmt.Sprintf("%s_%s(%s)", pod.Name, pod.Namespace, pod.UID)
		return specs.User{}, &Error{reasonConfigError, fmt.Errorf("%w (pod: %q, container: %s)", err, label, run.Container)}
	}
	account, err := r.images.LookUpUser(ctx, image, name, r.imageReader(ctx, pod, image))
	return specs.User{UID: account.UID, GID: account.GID, AdditionalGids: ocispec.Groups(pod.Spec.SecurityContext, account.GID, account.Groups)}, err
}

// imageReader returns a function that mounts the image for as long as read takes.
func (r *Runtime) imageReader(ctx context.Context, pod *v1.Pod, image images.Image) func(read func(fs.FS) error) error {
	return func(read func(fs.FS) error) error {
		return r.withImage(ctx, pod, image, func(dir string) error {
			root, err := os.OpenRoot(dir)
			if err != nil {
				return err
			}
			return errors.Join(read(regularFiles{root}), root.Close())
		})
	}
}

// userLabel is empty for a user with more groups than a label can hold.
func userLabel(user specs.User) string {
	const maxLabel = 4000
	status := v1.LinuxContainerUser{UID: int64(user.UID), GID: int64(user.GID)}
	for _, group := range user.AdditionalGids {
		status.SupplementalGroups = append(status.SupplementalGroups, int64(group))
	}
	if text, err := json.Marshal(status); err == nil && len(text) <= maxLabel {
		return string(text)
	}
	return ""
}

// userOf returns nil for a run without the label.
func userOf(labels map[string]string) *v1.LinuxContainerUser {
	var user v1.LinuxContainerUser
	if json.Unmarshal([]byte(labels[labelUser]), &user) != nil {
		return nil
	}
	return &user
}

// regularFiles is an image that opens only plain files. A FIFO as /etc/passwd
// would block the agent, and a device would be one of the node's.
type regularFiles struct{ root *os.Root }

func (r regularFiles) Open(name string) (fs.File, error) {
	if info, err := r.root.Stat(name); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("/%s is not a plain file", name)
	}
	return r.root.FS().Open(name)
}

// ReadLink and Lstat let containerd follow an absolute link inside the image.
func (r regularFiles) ReadLink(name string) (string, error)   { return r.root.Readlink(name) }
func (r regularFiles) Lstat(name string) (fs.FileInfo, error) { return r.root.Lstat(name) }

// applySecurity applies the run's security context and resources. What cannot be enforced is an error.
func (r *Runtime) applySecurity(spec *specs.Spec, run Run) (err error) {
	c := run.container()
	ocispec.ApplyResources(spec, run.Pod, c, r.cgroups)
	spec.Process.OOMScoreAdj = new(max(ocispec.OOMScore(run.Pod, c, r.cfg.Allocatable.Memory().Value()), r.privileges.minOOMScore))

	s, node := ocispec.Effective(run.Pod, c), ocispec.Node{Capabilities: r.privileges.capabilities}
	if ocispec.IsTrue(s.Privileged) {
		if node.Devices, err = oci.HostDevices(); err != nil {
			return fmt.Errorf("list the node's devices: %w", err)
		}
	}
	if err = ocispec.ApplySecurityContext(spec, s, node); err == nil {
		spec.Linux.Seccomp, err = r.seccomp(spec, s) // after the capabilities, on which it depends
	}
	if err == nil {
		spec.Process.ApparmorProfile, err = r.appArmor(s)
	}
	if err != nil {
		return &Error{reasonConfigError, err}
	}
	return nil
}

func (r *Runtime) seccomp(spec *specs.Spec, s v1.SecurityContext) (*specs.LinuxSeccomp, error) {
	switch profile := s.SeccompProfile; {
	case profile == nil || profile.Type == v1.SeccompProfileTypeUnconfined || ocispec.IsTrue(s.Privileged):
		return nil, nil
	case profile.Type == v1.SeccompProfileTypeRuntimeDefault:
		return seccomp.DefaultProfile(spec), nil
	case profile.Type != v1.SeccompProfileTypeLocalhost:
		return nil, fmt.Errorf("unknown seccomp profile type %q", profile.Type)
	case profile.LocalhostProfile == nil || !filepath.IsLocal(*profile.LocalhostProfile):
		return nil, errors.New("a seccomp profile of type Localhost needs a relative path in localhostProfile")
	}
	path := filepath.Join(r.cfg.SeccompDir, *s.SeccompProfile.LocalhostProfile)
	var filter specs.LinuxSeccomp
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &filter)
	}
	if err == nil && filter.DefaultAction == "" { // runc would take it for no filter at all
		err = errors.New("it has no defaultAction")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot load seccomp profile %q: %w", path, err)
	}
	return &filter, nil
}

// HasAppArmor reports whether this machine can enforce AppArmor profiles.
func HasAppArmor() bool { return kernel.HostSupports() }

func (r *Runtime) appArmorRecord() string { return filepath.Join(r.cfg.RunDir, "apparmor-profile") }

// updateAppArmor is for the first start after an upgrade. If it fails, pods run on under the old profile.
func (r *Runtime) updateAppArmor() {
	if !kernel.HostSupports() {
		return
	}
	if err := apparmor.UpdateDefault(r.appArmorRecord()); err != nil {
		r.cfg.Logger.Warn("cannot update the default AppArmor profile", "reason", err)
	}
}

func (r *Runtime) appArmor(s v1.SecurityContext) (string, error) {
	switch profile := s.AppArmorProfile; {
	case profile == nil && (ocispec.IsTrue(s.Privileged) || !kernel.HostSupports()):
		return "", nil
	case profile != nil && profile.Type == v1.AppArmorProfileTypeUnconfined:
		return "", nil
	case profile != nil && profile.Type == v1.AppArmorProfileTypeLocalhost && profile.LocalhostProfile == nil:
		return "", errors.New("an AppArmor profile of type Localhost needs a localhostProfile")
	case !kernel.HostSupports():
		return "", errors.New("cannot enforce AppArmor: it is not enabled on this node, or apparmor_parser is missing")
	case profile != nil && profile.Type == v1.AppArmorProfileTypeLocalhost:
		name := *profile.LocalhostProfile
		if loaded, err := apparmor.Loaded(name); !loaded {
			return "", errors.Join(fmt.Errorf("AppArmor profile %q is not loaded on this node", name), err)
		}
		return name, nil
	}
	if err := apparmor.LoadDefault(r.appArmorRecord()); err != nil {
		return "", fmt.Errorf("load the default AppArmor profile: %w", err)
	}
	return apparmor.Default, nil
}
