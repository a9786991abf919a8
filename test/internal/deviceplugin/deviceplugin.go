// Package deviceplugin has the two device plugins of the tests: Kubernetes' [Sample], as a
// DaemonSet, and a [Plugin] in the test's own process, which does all that the API allows.
package deviceplugin

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"podherd/test/internal/build"
	"podherd/test/internal/image"
	"podherd/test/internal/node"
)

// SampleResource has the devices Dev-1 and Dev-2. Each is a file in /tmp, and sets CDI_DEVICE.
const SampleResource = "example.com/resource"

// Sample needs the image of [AddSampleImage].
const Sample = `
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: sample-device-plugin}
spec:
  selector: {matchLabels: {app: sample-device-plugin}}
  template:
    metadata: {labels: {app: sample-device-plugin}}
    spec:
      containers:
      - name: plugin
        image: sample-device-plugin:1
        command: [sampledeviceplugin]
        env: [{name: CDI_ENABLED, value: "1"}]
        volumeMounts:
        - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
        - {name: cdi, mountPath: /var/run/cdi}
        - {name: tmp, mountPath: /tmp}
      volumes:
      - {name: device-plugins, hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}}
      - {name: cdi, hostPath: {path: /var/run/cdi}}
      - {name: tmp, hostPath: {path: /tmp}}
`

func AddSampleImage(n *node.Node) {
	n.Helper()
	program := image.File{Path: "bin/sampledeviceplugin", Mode: 0o755, Data: []byte(n.ReadFile(node.Checkout + "/.cache/test/sample-device-plugin"))}
	n.AddImages(n.Busybox().With("docker.io/library/sample-device-plugin:1", program))
}

// Limit asks for devices.
func Limit(name v1.ResourceName, count int64) build.Option {
	return func(c *v1.Container) {
		c.Resources.Limits = v1.ResourceList{name: *resource.NewQuantity(count, resource.DecimalSI)}
	}
}

// Dial connects to one of the agent's sockets.
func Dial(n *node.Node, socket string) *grpc.ClientConn {
	n.Helper()
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	n.Must(err)
	n.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Plugin prefers its last devices, and wants to prepare each start.
type Plugin struct {
	api.UnimplementedDevicePluginServer
	Resource string
	// Answer is to Allocate, and may block.
	Answer func(ctx context.Context, ids []string) (*api.ContainerAllocateResponse, error)

	server   *grpc.Server
	lists    chan []*api.Device
	mu       sync.Mutex
	prepared []string
}

// List offers devices. One whose ID begins with "!" is unhealthy.
func (p *Plugin) List(ids ...string) {
	var devices []*api.Device
	for _, id := range ids {
		d := &api.Device{Health: api.Healthy}
		if d.ID = strings.TrimPrefix(id, "!"); d.ID != id {
			d.Health = api.Unhealthy
		}
		devices = append(devices, d)
	}
	p.lists <- devices
}

func (p *Plugin) listen(n *node.Node, dir string) (name string) {
	n.Helper()
	name = filepath.Base(p.Resource) + ".sock"
	n.Must(os.MkdirAll(dir, 0o750))
	listener, err := net.Listen("unix", filepath.Join(dir, name))
	n.Must(err)
	p.server, p.lists = grpc.NewServer(), make(chan []*api.Device, 8)
	api.RegisterDevicePluginServer(p.server, p)
	registration.RegisterRegistrationServer(p.server, registrar{resource: p.Resource})
	go func(server *grpc.Server) { _ = server.Serve(listener) }(p.server)
	n.Cleanup(p.server.Stop)
	return name
}

// Register calls kubelet.sock, once that answers.
func (p *Plugin) Register(n *node.Node, ids ...string) {
	n.Helper()
	n.Wait("kubelet.sock to answer", func() bool {
		conn, err := net.Dial("unix", api.KubeletSocket)
		return err == nil && conn.Close() == nil
	})
	request := &api.RegisterRequest{Version: api.Version, Endpoint: p.listen(n, api.DevicePluginPath), ResourceName: p.Resource}
	_, err := api.NewRegistrationClient(Dial(n, api.KubeletSocket)).Register(n.Context(), request)
	n.Must(err)
	p.List(ids...)
}

// Announce puts its socket into the registry folder instead.
func (p *Plugin) Announce(n *node.Node, ids ...string) {
	n.Helper()
	p.listen(n, "/var/lib/kubelet/plugins_registry")
	p.List(ids...)
}

func (p *Plugin) Stop() { p.server.Stop() }

// Prepared lists the devices of each PreStartContainer.
func (p *Plugin) Prepared() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.prepared)
}

func (*Plugin) GetDevicePluginOptions(context.Context, *api.Empty) (*api.DevicePluginOptions, error) {
	return &api.DevicePluginOptions{PreStartRequired: true, GetPreferredAllocationAvailable: true}, nil
}

func (p *Plugin) ListAndWatch(_ *api.Empty, stream api.DevicePlugin_ListAndWatchServer) error {
	for lists := p.lists; ; {
		select {
		case <-stream.Context().Done():
			return nil
		case devices := <-lists:
			if err := stream.Send(&api.ListAndWatchResponse{Devices: devices}); err != nil {
				return err
			}
		}
	}
}

func (*Plugin) GetPreferredAllocation(_ context.Context, req *api.PreferredAllocationRequest) (*api.PreferredAllocationResponse, error) {
	c := req.ContainerRequests[0]
	ids := slices.Sorted(slices.Values(c.AvailableDeviceIDs))
	return &api.PreferredAllocationResponse{ContainerResponses: []*api.ContainerPreferredAllocationResponse{{DeviceIDs: ids[len(ids)-int(c.AllocationSize):]}}}, nil
}

func (p *Plugin) Allocate(ctx context.Context, req *api.AllocateRequest) (*api.AllocateResponse, error) {
	answer, err := p.Answer(ctx, req.ContainerRequests[0].DevicesIds)
	return &api.AllocateResponse{ContainerResponses: []*api.ContainerAllocateResponse{answer}}, err
}

func (p *Plugin) PreStartContainer(_ context.Context, req *api.PreStartContainerRequest) (*api.PreStartContainerResponse, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.prepared = append(p.prepared, strings.Join(req.DevicesIds, ","))
	return &api.PreStartContainerResponse{}, nil
}

// Refuse is an Answer.
func Refuse(_ context.Context, ids []string) (*api.ContainerAllocateResponse, error) {
	return nil, fmt.Errorf("cannot open %s", ids[0])
}

type registrar struct {
	registration.UnimplementedRegistrationServer
	resource string
}

func (r registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.DevicePlugin, Name: r.resource, SupportedVersions: []string{api.Version}}, nil
}

func (registrar) NotifyRegistrationStatus(context.Context, *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	return &registration.RegistrationStatusResponse{}, nil
}
