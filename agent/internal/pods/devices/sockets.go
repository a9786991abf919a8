package devices

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc"
	v1 "k8s.io/api/core/v1"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"podherd/agent/internal/node/plugins"
)

// These are below the kubelet's folder.
const (
	pluginsDir   = "device-plugins"
	resourcesDir = "pod-resources"
	registryDir  = "plugins_registry"
	socketName   = "kubelet.sock"
	// ownerName links to the state folder of the agent that serves, so that the sockets stay its own while it restarts.
	ownerName = "podherd.owner"
)

// takeoverTime is what a kubelet that has removed the socket gets to make its own.
const takeoverTime = 2 * time.Second

var errTaken = errors.New("device plugins cannot register with podherd")

func (a *Allocator) path(names ...string) string {
	return filepath.Join(a.cfg.KubeletDir, filepath.Join(names...))
}

// usedByKubelet goes by a folder that every kubelet makes. That kubelet may only be down for a moment.
func (a *Allocator) usedByKubelet() bool { return !a.cfg.Joined && exists(a.path("pods")) }

// wantSocketsFor reports whether a pod is a device plugin or a monitor of devices, which has the sockets served. One
// that mounts all of a kubelet's folder is more likely to collect logs, so it counts only once a pod asks for a device.
func (a *Allocator) wantSocketsFor(pod *v1.Pod) (wanted bool) {
	for _, v := range pod.Spec.Volumes {
		switch {
		case v.HostPath == nil || !within(v.HostPath.Path, a.cfg.KubeletDir):
		case filepath.Clean(v.HostPath.Path) != a.cfg.KubeletDir:
			wanted = wanted || slices.ContainsFunc([]string{pluginsDir, resourcesDir, registryDir}, func(dir string) bool { return within(v.HostPath.Path, a.path(dir)) })
		case a.usedByKubelet():
			a.mu.Lock()
			a.mountsAll, wanted = true, wanted || len(a.holders) > 0
			a.mu.Unlock()
		default:
			wanted = true
		}
	}
	if wanted {
		a.sockets.want()
	}
	return wanted
}

// keepServing gives up for good on a single machine whose sockets are another's, or it would take them while that one restarts.
func (a *Allocator) keepServing(ctx context.Context) {
	for pause := time.Duration(0); sleep(ctx, pause); {
		err := a.serve(ctx)
		if pause = takeoverTime; err == nil {
			continue
		}
		pause = retryPeriod
		a.setNotServing(err.Error())
		if errors.Is(err, errTaken) {
			if a.dropPlugins(); !a.cfg.Joined {
				return
			}
		}
	}
}

// dropPlugins leaves their devices to whoever has the sockets now.
func (a *Allocator) dropPlugins() {
	a.mu.Lock()
	offers := a.offers()
	a.mu.Unlock()
	for _, o := range offers {
		if o.plugin != nil {
			o.plugin.close()
		}
	}
}

func (a *Allocator) setNotServing(why string) {
	a.change(func() {
		if why != "" && why != a.notServing {
			a.cfg.RecordNode(v1.EventTypeWarning, "DevicePluginsUnavailable", why)
		}
		a.notServing = why
	})
	a.sockets.hasBegun()
}

// serve returns nil when ctx ends, or the socket has been removed or replaced. It leaves its sockets, which may be another's by then.
func (a *Allocator) serve(ctx context.Context) error {
	if err := a.claim(); err != nil {
		return err
	}
	defer a.disclaim()
	w, err := newPathWatch()
	if err != nil {
		return err
	}
	defer w.close()
	var parts sync.WaitGroup
	defer parts.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	registrations, resources := grpc.NewServer(), grpc.NewServer()
	defer registrations.Stop()
	defer resources.Stop()
	api.RegisterRegistrationServer(registrations, registrar{a: a})
	podResources{a: a}.register(resources)
	for dir, server := range map[string]*grpc.Server{pluginsDir: registrations, resourcesDir: resources} {
		listener, err := listenAlone(a.path(dir))
		if err != nil {
			return fmt.Errorf("serve device plugins: %w", err)
		}
		parts.Go(func() { _ = server.Serve(listener) }) // until it is stopped
	}
	if err := errors.Join(w.add(a.path(pluginsDir, socketName)), os.MkdirAll(a.path(registryDir), 0o750)); err != nil {
		return err
	}
	if !a.cfg.Joined {
		parts.Go(func() {
			plugins.Watch(ctx, plugins.Config{
				Dir: a.path(registryDir), Handlers: map[string]plugins.Handler{registration.DevicePlugin: a.Register}, Failed: a.refused,
			})
		})
	}
	a.setNotServing("")
	w.wait(ctx)
	return nil
}

// claim fails if a kubelet or another agent has the sockets.
func (a *Allocator) claim() error {
	for _, socket := range []string{a.path(pluginsDir, socketName), a.path(resourcesDir, socketName)} {
		conn, err := net.DialTimeout("unix", socket, time.Second)
		if err == nil {
			_ = conn.Close()
		}
		if !errors.Is(err, syscall.ENOENT) && !errors.Is(err, syscall.ECONNREFUSED) {
			return fmt.Errorf("%w: a kubelet or another agent listens on %s; once that has gone, restart this agent", errTaken, socket)
		}
	}
	if err := os.MkdirAll(a.path(pluginsDir), 0o750); err != nil {
		return err
	}
	link := a.path(pluginsDir, ownerName)
	if !exists(link) { // it may lead to a state folder that has been removed
		if _, err := os.Readlink(link); err == nil {
			_ = os.Remove(link)
		}
	}
	if err := os.Symlink(a.cfg.StateDir, link); !errors.Is(err, fs.ErrExist) {
		return err
	}
	if owner, _ := os.Readlink(link); owner != a.cfg.StateDir {
		return fmt.Errorf("%w: they are those of the agent whose state is in %s; once that has gone, remove %s and restart this agent", errTaken, owner, link)
	}
	return nil
}

// disclaim lets another agent serve, unless a plugin is expected back.
func (a *Allocator) disclaim() {
	a.mu.Lock()
	expected := false
	for _, o := range a.plugins {
		expected = expected || o.state != expired
	}
	a.mu.Unlock()
	if link := a.path(pluginsDir, ownerName); !expected {
		if owner, _ := os.Readlink(link); owner == a.cfg.StateDir {
			_ = os.Remove(link)
		}
	}
}

// listenAlone first removes every socket in the folder, which tells plugins to register again.
func listenAlone(dir string) (net.Listener, error) {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.Type() != fs.ModeSocket {
			continue
		}
		if failed := os.Remove(filepath.Join(dir, entry.Name())); !errors.Is(failed, fs.ErrNotExist) {
			err = errors.Join(err, failed)
		}
	}
	if err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: filepath.Join(dir, socketName)})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	return listener, nil
}

func (a *Allocator) refused(socket string, err error) {
	a.cfg.RecordNode(v1.EventTypeWarning, "PluginNotRegistered", fmt.Sprintf("The plugin at %s is not registered: %v", socket, err))
}

// registrar takes the plugins that call the kubelet themselves.
type registrar struct {
	api.UnimplementedRegistrationServer
	a *Allocator
}

func (r registrar) Register(ctx context.Context, req *api.RegisterRequest) (*api.Empty, error) {
	socket, err := r.a.path(pluginsDir, req.Endpoint), fmt.Errorf("the endpoint %q is not a socket's name in %s", req.Endpoint, r.a.path(pluginsDir))
	if filepath.IsLocal(req.Endpoint) {
		_, err = r.a.Register(ctx, plugins.Plugin{Name: req.ResourceName, Endpoint: socket, Versions: []string{req.Version}})
	}
	if err != nil {
		r.a.refused(socket, err)
	}
	return &api.Empty{}, err
}
