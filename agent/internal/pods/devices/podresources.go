package devices

import (
	"context"
	"maps"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"podherd/agent/internal/desired"
	"podherd/lifecycle/podspec"
)

// podResources tells monitors which container has which device. No CPU or memory is set aside for one, so none is listed.
type podResources struct {
	api.UnimplementedPodResourcesListerServer
	a *Allocator
}

// register also serves v1alpha1, which older monitors ask for. Its messages are those of v1, with fewer fields.
func (s podResources) register(server *grpc.Server) {
	api.RegisterPodResourcesListerServer(server, s)
	older := api.PodResourcesLister_ServiceDesc
	older.ServiceName = "v1alpha1.PodResourcesLister"
	server.RegisterService(&older, s)
}

func (s podResources) List(context.Context, *api.ListPodResourcesRequest) (*api.ListPodResourcesResponse, error) {
	answer := &api.ListPodResourcesResponse{}
	for _, pod := range s.a.cfg.Pods() {
		if !desired.Finished(pod) {
			answer.PodResources = append(answer.PodResources, s.of(pod))
		}
	}
	return answer, nil
}

func (s podResources) Get(_ context.Context, req *api.GetPodResourcesRequest) (*api.GetPodResourcesResponse, error) {
	for _, pod := range s.a.cfg.Pods() {
		if pod.Namespace == req.PodNamespace && pod.Name == req.PodName {
			return &api.GetPodResourcesResponse{PodResources: s.of(pod)}, nil
		}
	}
	return nil, status.Errorf(codes.NotFound, "pod %s in namespace %s not found", req.PodName, req.PodNamespace)
}

func (s podResources) GetAllocatableResources(context.Context, *api.AllocatableResourcesRequest) (*api.AllocatableResourcesResponse, error) {
	s.a.mu.Lock()
	defer s.a.mu.Unlock()
	answer, offers := &api.AllocatableResourcesResponse{}, s.a.offers()
	for _, name := range slices.Sorted(maps.Keys(offers)) {
		answer.Devices = append(answer.Devices, containerDevices(name, offers[name].healthy())...)
	}
	return answer, nil
}

// of leaves out plain init containers, as the kubelet does.
func (s podResources) of(pod *v1.Pod) *api.PodResources {
	s.a.mu.Lock()
	defer s.a.mu.Unlock()
	answer := &api.PodResources{Name: pod.Name, Namespace: pod.Namespace}
	for i, c := range podspec.Containers(&pod.Spec) {
		if i < len(pod.Spec.InitContainers) && !podspec.IsSidecar(c) {
			continue
		}
		container := &api.ContainerResources{Name: c.Name}
		for _, g := range s.a.grantsOf(pod, c.Name) {
			container.Devices = append(container.Devices, containerDevices(g.Resource, g.Devices)...)
		}
		answer.Containers = append(answer.Containers, container)
	}
	return answer
}

// containerDevices has an entry for each device, as the kubelet's has.
func containerDevices(name v1.ResourceName, devices []device) (entries []*api.ContainerDevices) {
	for _, d := range devices {
		entry := &api.ContainerDevices{ResourceName: string(name), DeviceIds: []string{d.ID}}
		if len(d.NUMANodes) > 0 {
			entry.Topology = &api.TopologyInfo{}
		}
		for _, id := range d.NUMANodes {
			entry.Topology.Nodes = append(entry.Topology.Nodes, &api.NUMANode{ID: id})
		}
		entries = append(entries, entry)
	}
	return entries
}
