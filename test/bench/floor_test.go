//go:build root

package bench

import (
	"context"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	tasks "github.com/containerd/containerd/api/services/tasks/v1"
	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/containerd/typeurl/v2"
	"github.com/opencontainers/image-spec/identity"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"

	"podherd/test/bench/report"
	"podherd/test/internal/node"
)

const floorNote = "The bare client makes four calls to containerd for each container, one after the other: snapshot, container, task and\n" +
	"start. It has no network, logs, probes or state, and prepares nothing ahead. Its times begin with its first call, or the crash."

// podsPerShim is as many as podherd puts in one. With a shim for each, many pods would cost more than they must.
const podsPerShim = 16

// TestFloor measures what is left of each time when an agent does nothing but call containerd.
func TestFloor(t *testing.T) {
	onDisk(t, func(n *node.Node) {
		n.StartContainerd()
		b := newBareClient(n)
		m := newMeasurement(n, agent{
			name: report.Floor, version: version(n, "containerd"), note: floorNote, start: b.start, remove: b.remove,
		})
		restarting := m
		restarting.agent.start = b.startTwice

		m.warmUp()
		m.sample(report.Start, m.plainStart)
		m.sample(report.Restart, restarting.restart)
		m.sample(report.Chain, m.chain)
		m.manyStart(container("app", serves))
		m.store(report.Floor)
	})
}

// A bareClient runs pods with the fewest calls. It uses containerd's services, since the client's
// Container and Task would read back what they have just written.
type bareClient struct {
	node      *node.Node
	ctx       context.Context
	client    *containerd.Client
	snapshots snapshots.Snapshotter
	image     string // the snapshot of its top layer
	env       []string
}

const snapshotter = "overlayfs"

func newBareClient(n *node.Node) *bareClient {
	n.Ctr("images", "import", node.ImageDir+"/busybox:1.tar")
	client, err := containerd.New("/run/containerd/containerd.sock")
	n.Must(err)
	n.Cleanup(func() { client.Close() })
	ctx := namespaces.WithNamespace(n.Context(), "podherd")
	// One lease keeps every snapshot until its container exists.
	lease, err := client.LeasesService().Create(ctx, leases.WithRandomID())
	n.Must(err)
	image, err := client.GetImage(ctx, node.BusyboxImage)
	n.Must(err)
	spec, err := image.Spec(ctx)
	n.Must(err)
	return &bareClient{
		node: n, ctx: leases.WithLease(ctx, lease.ID), client: client, snapshots: client.SnapshotService(snapshotter),
		image: identity.ChainID(spec.RootFS.DiffIDs).String(), env: spec.Config.Env,
	}
}

// start fills the shims side by side. A shim makes one container at a time anyway.
func (b *bareClient) start(pods ...*pod) time.Time {
	var shims errgroup.Group
	began := time.Now()
	for group := range slices.Chunk(pods, podsPerShim) {
		shims.Go(func() error {
			for _, p := range group {
				if err := b.startPod(p, group[0].Name); err != nil {
					return err
				}
			}
			return nil
		})
	}
	b.node.Must(shims.Wait())
	return began
}

// startTwice is start for one pod whose app will crash. It returns once the app runs again.
func (b *bareClient) startTwice(pods ...*pod) time.Time {
	p := pods[0]
	began := b.start(p)
	b.node.Must(b.wait(p.containerIDs[len(p.containerIDs)-1]))
	_, err := b.run(p, p.Spec.Containers[0], p.Name)
	b.node.Must(err)
	return began
}

// startPod leaves a finished init container as it is, since nothing needs it gone.
func (b *bareClient) startPod(p *pod, shim string) error {
	for _, c := range p.Spec.InitContainers {
		id, err := b.run(p, c, shim)
		if err == nil && c.RestartPolicy == nil {
			err = b.wait(id)
		}
		if err != nil {
			return err
		}
	}
	_, err := b.run(p, p.Spec.Containers[0], shim)
	return err
}

func (b *bareClient) run(p *pod, c v1.Container, shim string) (id string, err error) {
	ctx, cancel := context.WithTimeout(b.ctx, node.Timeout)
	defer cancel()
	id = fmt.Sprintf("%s.%d", p.Name, len(p.containerIDs))
	p.containerIDs = append(p.containerIDs, id)
	record := containers.Container{
		ID: id, Snapshotter: snapshotter, SnapshotKey: id, Runtime: containers.RuntimeInfo{Name: "io.containerd.runc.v2"},
	}
	spec, err := oci.GenerateSpec(ctx, nil, &record, oci.WithProcessArgs(c.Command...), oci.WithEnv(b.env),
		oci.WithMounts([]specs.Mount{{Type: "bind", Source: marksDir + "/" + p.Name, Destination: "/marks", Options: []string{"bind"}}}),
		oci.WithAnnotations(map[string]string{"io.containerd.runc.v2.group": shim}))
	if err != nil {
		return "", fmt.Errorf("make the spec of %s: %w", id, err)
	}
	if record.Spec, err = typeurl.MarshalAny(spec); err != nil {
		return "", fmt.Errorf("encode the spec of %s: %w", id, err)
	}

	rootfs, err := b.snapshots.Prepare(ctx, id, b.image)
	if err != nil {
		return "", fmt.Errorf("prepare snapshot %s: %w", id, err)
	}
	if _, err := b.client.ContainerService().Create(ctx, record); err != nil {
		return "", fmt.Errorf("create container %s: %w", id, err)
	}
	if _, err := b.client.TaskService().Create(ctx, &tasks.CreateTaskRequest{ContainerID: id, Rootfs: mount.ToProto(rootfs)}); err != nil {
		return "", fmt.Errorf("create task %s: %w", id, err)
	}
	if _, err := b.client.TaskService().Start(ctx, &tasks.StartRequest{ContainerID: id}); err != nil {
		return "", fmt.Errorf("start task %s: %w", id, err)
	}
	return id, nil
}

func (b *bareClient) wait(id string) error {
	ctx, cancel := context.WithTimeout(b.ctx, node.Timeout)
	defer cancel()
	if _, err := b.client.TaskService().Wait(ctx, &tasks.WaitRequest{ContainerID: id}); err != nil {
		return fmt.Errorf("wait for task %s: %w", id, err)
	}
	return nil
}

// remove is not measured. It leaves nothing that would slow the next sample.
func (b *bareClient) remove(p *pod) time.Time {
	began, n := time.Now(), b.node
	for _, id := range slices.Backward(p.containerIDs) {
		container, err := b.client.LoadContainer(b.ctx, id)
		n.Must(err)
		task, err := container.Task(b.ctx, nil)
		n.Must(err)
		status, err := task.Status(b.ctx)
		n.Must(err)
		if status.Status == containerd.Running {
			n.Must(task.Kill(b.ctx, syscall.SIGTERM))
			n.Must(b.wait(id))
		}
		_, err = task.Delete(b.ctx)
		n.Must(err)
		n.Must(container.Delete(b.ctx, containerd.WithSnapshotCleanup))
	}
	return began
}
