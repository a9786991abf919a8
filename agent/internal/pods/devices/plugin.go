package devices

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/node/plugins"
	"podherd/runtime"
)

const (
	// gracePeriod is how long the devices of a plugin that has gone stay in the capacity.
	gracePeriod     = 5 * time.Minute
	connectTimeout  = 10 * time.Second
	allocateTimeout = 2 * time.Minute
	preStartTimeout = api.KubeletPreStartContainerRPCTimeoutInSecs * time.Second
)

// plugin is one connection to a device plugin.
type plugin struct {
	resource v1.ResourceName
	client   api.DevicePluginClient
	options  *api.DevicePluginOptions
	// turn is full while a container is allocated for.
	turn  chan struct{}
	close func()
}

// Register is the [plugins.Handler] for device plugins. A later plugin for a resource replaces the earlier.
func (a *Allocator) Register(ctx context.Context, info plugins.Plugin) (deregister func(), err error) {
	name := v1.ResourceName(info.Name)
	if !slices.Contains(info.Versions, api.Version) {
		return nil, fmt.Errorf("the versions %q of the device plugin API are not supported, only %s", info.Versions, api.Version)
	} else if !desired.Extended(name) {
		return nil, fmt.Errorf("the resource name %q is invalid: it must be like vendor.com/gpu", name)
	}
	conn, err := plugins.Dial(info.Endpoint)
	if err != nil {
		return nil, err
	}
	p := &plugin{resource: name, client: api.NewDevicePluginClient(conn), turn: make(chan struct{}, 1), close: func() { _ = conn.Close() }}
	asking, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if p.options, err = p.client.GetDevicePluginOptions(asking, &api.Empty{}, grpc.WaitForReady(true)); err != nil {
		p.close()
		return nil, p.failed("GetDevicePluginOptions", err)
	}
	a.attach(p)
	return p.close, nil
}

func (a *Allocator) attach(p *plugin) {
	var before *offer
	a.change(func() {
		before = cmp.Or(a.plugins[p.resource], &offer{})
		a.plugins[p.resource] = &offer{state: awaited, devices: before.devices, names: before.names, plugin: p}
	})
	if before.plugin != nil {
		before.plugin.close()
	}
	a.cfg.Logger.Info("a device plugin has registered", "resource", p.resource)
	go a.follow(p) // it ends with its connection, or with Run
}

func (a *Allocator) follow(p *plugin) {
	defer p.close()
	ifCurrent := func(do func(*offer)) {
		a.change(func() {
			if o := a.plugins[p.resource]; o.plugin == p {
				do(o)
			}
		})
	}
	stream, err := p.client.ListAndWatch(a.life, &api.Empty{})
	for err == nil {
		var list *api.ListAndWatchResponse
		if list, err = stream.Recv(); err == nil {
			next := listing(listedDevices(list), p)
			ifCurrent(func(*offer) { a.plugins[p.resource] = next })
		}
	}
	if a.life.Err() != nil {
		return
	}
	ifCurrent(func(o *offer) {
		a.plugins[p.resource] = &offer{state: gone, devices: o.devices, names: o.names}
		a.expireLater(p.resource)
		a.cfg.RecordNode(v1.EventTypeWarning, "DevicePluginGone",
			fmt.Sprintf("The device plugin of %s has gone (%s). Pods keep their devices, and no other gets one until it is back", p.resource, status.Convert(err).Message()))
	})
}

// expireLater is called under the lock.
func (a *Allocator) expireLater(name v1.ResourceName) {
	o := a.plugins[name]
	if o.plugin != nil {
		return
	}
	time.AfterFunc(gracePeriod, func() {
		if a.life.Err() != nil {
			return
		}
		a.change(func() {
			if a.plugins[name] == o {
				a.plugins[name] = &offer{state: expired}
			}
		})
	})
}

// listedDevices counts an ID once, however often a plugin lists it.
func listedDevices(list *api.ListAndWatchResponse) (devices []device) {
	seen := sets.New[string]()
	for _, d := range list.Devices {
		if seen.Has(d.ID) {
			continue
		}
		seen.Insert(d.ID)
		next := device{ID: d.ID, healthy: d.Health == api.Healthy}
		for _, node := range d.GetTopology().GetNodes() {
			next.NUMANodes = append(next.NUMANodes, node.ID)
		}
		devices = append(devices, next)
	}
	return devices
}

func (p *plugin) failed(call string, err error) error {
	return fmt.Errorf("%s of the device plugin of %s failed: %s", call, p.resource, status.Convert(err).Message())
}

// prefers does not ask if there is nothing left to choose.
func (p *plugin) prefers(ctx context.Context, c choice, count int) ([]string, error) {
	if !p.options.GetPreferredAllocationAvailable || len(c.first) >= count {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, allocateTimeout)
	defer cancel()
	answer, err := p.client.GetPreferredAllocation(ctx, &api.PreferredAllocationRequest{ContainerRequests: []*api.ContainerPreferredAllocationRequest{{
		AvailableDeviceIDs: idsOf(slices.Concat(c.first, c.rest)), MustIncludeDeviceIDs: idsOf(c.first), AllocationSize: int32(count),
	}}})
	if err != nil {
		return nil, p.failed("GetPreferredAllocation", err)
	} else if len(answer.ContainerResponses) == 0 {
		return nil, nil
	}
	return answer.ContainerResponses[0].DeviceIDs, nil
}

func (p *plugin) allocate(ctx context.Context, ids []string) (edits runtime.DeviceEdits, err error) {
	ctx, cancel := context.WithTimeout(ctx, allocateTimeout)
	defer cancel()
	answers, err := p.client.Allocate(ctx, &api.AllocateRequest{ContainerRequests: []*api.ContainerAllocateRequest{{DevicesIds: ids}}})
	if err == nil && len(answers.ContainerResponses) == 0 {
		err = errors.New("its answer has no container")
	}
	if err != nil {
		return edits, p.failed("Allocate", err)
	}
	answer := answers.ContainerResponses[0]
	edits.Env, edits.Annotations = answer.Envs, answer.Annotations
	for _, m := range answer.Mounts {
		edits.Mounts = append(edits.Mounts, runtime.DeviceMount{HostPath: m.HostPath, ContainerPath: m.ContainerPath, ReadOnly: m.ReadOnly})
	}
	for _, d := range answer.Devices {
		edits.Nodes = append(edits.Nodes, runtime.DeviceNode{HostPath: d.HostPath, ContainerPath: cmp.Or(d.ContainerPath, d.HostPath), Permissions: cmp.Or(d.Permissions, "rwm")})
	}
	for _, d := range answer.CdiDevices {
		edits.CDINames = append(edits.CDINames, d.Name)
	}
	return edits, nil
}

func (p *plugin) preStart(ctx context.Context, ids []string) error {
	ctx, cancel := context.WithTimeout(ctx, preStartTimeout)
	defer cancel()
	if _, err := p.client.PreStartContainer(ctx, &api.PreStartContainerRequest{DevicesIds: ids}); err != nil {
		return p.failed("PreStartContainer", err)
	}
	return nil
}
