package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/opencontainers/runtime-spec/specs-go"
	"tags.cncf.io/container-device-interface/pkg/cdi"
	cdispecs "tags.cncf.io/container-device-interface/specs-go"

	"podherd/internal/cdispec"
	"podherd/runtime/internal/ocispec"
	"podherd/runtime/internal/podconfig"
)

// DeviceEdits give a container its devices of one resource.
type DeviceEdits struct {
	// Env yields to the variables of the manifest, and Mounts to its volumes.
	Env    map[string]string `json:"env,omitempty"`
	Mounts []DeviceMount     `json:"mounts,omitempty"`
	Nodes  []DeviceNode      `json:"nodes,omitempty"`
	// Annotations are for the OCI runtime. Those under cdi.k8s.io/ add to CDINames.
	Annotations map[string]string `json:"annotations,omitempty"`
	// CDINames are as in "vendor.com/gpu=0".
	CDINames []string `json:"cdiNames,omitempty"`
}

// DeviceMount is a file or a folder that goes with a device.
type DeviceMount struct {
	HostPath      string `json:"hostPath"`
	ContainerPath string `json:"containerPath"`
	ReadOnly      bool   `json:"readOnly,omitempty"`
}

// DeviceNode is a device file, or a folder of them.
type DeviceNode struct {
	HostPath      string `json:"hostPath"`
	ContainerPath string `json:"containerPath"`
	// Permissions has some of the letters r, w and m.
	Permissions string `json:"permissions"`
}

// deviceEdits are all those of one container.
type deviceEdits []DeviceEdits

func (r *Runtime) deviceEdits(run Run) (deviceEdits, error) {
	if r.cfg.Devices == nil {
		return nil, nil
	}
	return r.cfg.Devices(run.Pod, run.Container)
}

func (all deviceEdits) addEnv(env *podconfig.Env) {
	for _, edits := range all {
		for _, name := range slices.Sorted(maps.Keys(edits.Env)) {
			if _, set := env.Lookup(name); !set {
				env.Set(name, edits.Env[name])
			}
		}
	}
}

// binds makes a missing source as a folder, which plugins expect of containerd.
func (all deviceEdits) binds() (binds []ocispec.Bind, err error) {
	for _, edits := range all {
		for _, m := range edits.Mounts {
			if _, err = os.Stat(m.HostPath); errors.Is(err, fs.ErrNotExist) {
				err = os.MkdirAll(m.HostPath, 0o755)
			}
			if err != nil {
				return nil, fmt.Errorf("a device plugin's mount: %w", err)
			}
			binds = append(binds, ocispec.Bind{Source: m.HostPath, Destination: m.ContainerPath, ReadOnly: m.ReadOnly})
		}
	}
	return binds, nil
}

// apply adds the rest. It reads the devices' numbers and the CDI specs at each start, since both can change.
func (all deviceEdits) apply(ctx context.Context, spec *specs.Spec) error {
	var names []string
	for _, edits := range all {
		for _, node := range edits.Nodes {
			if err := addDeviceNode(ctx, spec, node); err != nil {
				return fmt.Errorf("device %s: %w", node.HostPath, err)
			}
		}
		_, annotated, err := cdi.ParseAnnotations(edits.Annotations)
		if err != nil {
			return fmt.Errorf("a device plugin's annotation: %w", err)
		}
		names = slices.Concat(names, edits.CDINames, annotated)
		for key, value := range edits.Annotations {
			if _, set := spec.Annotations[key]; !set {
				spec.Annotations[key] = value
			}
		}
	}
	if len(names) == 0 {
		return nil
	}
	slices.Sort(names)
	cache := cdispec.Read(cdispec.Dirs)
	for _, name := range names {
		if d := cache.GetDevice(name); d != nil {
			followLinks(slices.Concat(d.GetSpec().ContainerEdits.DeviceNodes, d.ContainerEdits.DeviceNodes))
		}
	}
	unresolved, err := cache.InjectDevices(spec, slices.Compact(names)...)
	if len(unresolved) > 0 {
		return errors.Join(err, cache.Refresh()) // which names the broken specs
	}
	return err
}

// followLinks is for names such as those in /dev/serial/by-id, which the CDI library takes for no device.
func followLinks(nodes []*cdispecs.DeviceNode) {
	for _, node := range nodes {
		if path, err := filepath.EvalSymlinks(cmp.Or(node.HostPath, node.Path)); err == nil { // else the library reports it, if it needs the file
			node.HostPath = path
		}
	}
}

// addDeviceNode lets the first of two nodes at one path stand.
func addDeviceNode(ctx context.Context, spec *specs.Spec, node DeviceNode) error {
	if slices.ContainsFunc(spec.Linux.Devices, func(d specs.LinuxDevice) bool { return d.Path == node.ContainerPath }) {
		return nil
	}
	path, err := filepath.EvalSymlinks(node.HostPath)
	if err != nil {
		return err
	}
	return oci.WithDevices(path, node.ContainerPath, node.Permissions)(ctx, nil, nil, spec)
}
