package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/access"
	"podherd/agent/internal/admission"
	"podherd/agent/internal/api"
	"podherd/agent/internal/catalog"
	"podherd/agent/internal/claims"
	"podherd/agent/internal/controller"
	"podherd/agent/internal/events"
	"podherd/agent/internal/executor"
	"podherd/agent/internal/metrics"
	"podherd/agent/internal/registry"
	"podherd/agent/internal/service"
	"podherd/agent/internal/services"
	"podherd/agent/internal/source"
	"podherd/agent/internal/store"
	"podherd/agent/internal/supervisor"
	"podherd/agent/internal/worker"
	"podherd/runtime"
)

// manifestPatience is how long saved pods and the API wait for the first reading of the manifests.
const manifestPatience = 5 * time.Second

// node is one running agent.
type node struct {
	cfg        Config
	self       *v1.Node
	readiness  readiness
	store      *store.Store
	departed   *store.Departed
	events     *events.Log
	pods       *registry.Store[*v1.Pod]
	runtime    *runtime.Runtime
	gate       *admission.Gate
	supervisor *supervisor.Supervisor
	controller *controller.Controller
	claims     *claims.Book
	services   *services.Router
	configMaps *registry.Store[*v1.ConfigMap]
	stale      staleFiles
	tally      *metrics.Tally // nil without a metrics address
	snapshot   atomic.Pointer[source.Snapshot]

	cordon  sync.Mutex // keeps the gate, the supervisor and the saved mark in step
	leaving bool       // the last drain has begun
}

// Run keeps the pods in cfg.ManifestDir running until ctx ends. It then leaves
// them running, unless the machine is shutting down or cfg.DrainOnExit is set.
func Run(ctx context.Context, cfg Config) (err error) {
	if os.Geteuid() != 0 {
		return errors.New("the agent needs root; run it with sudo")
	}
	if cfg.NodeName == "" {
		name, err := os.Hostname()
		if err != nil {
			return fmt.Errorf("name the node: %w", err)
		}
		cfg.NodeName = strings.ToLower(name)
	}
	n := &node{cfg: cfg, pods: registry.New[*v1.Pod]()}
	if err := source.CheckSaved(n.manifests()); err != nil { // the watch begins too late to refuse
		return err
	}
	var saved []store.Saved
	if n.store, saved, err = store.Open(store.Config{StateDir: cfg.StateDir, RunDir: cfg.RunDir, Containerd: cfg.containerdName(), Logger: cfg.Logger}); err != nil {
		return err
	}
	defer n.store.Close()
	if err := n.openGate(); err != nil {
		return err
	}
	if n.events, err = events.Open(events.Config{Dir: filepath.Join(cfg.StateDir, "events"), NodeName: cfg.NodeName, Logger: cfg.Logger}); err != nil {
		return err
	}
	defer n.events.Close()
	if err := n.openObjects(); err != nil {
		return err
	}
	if err := n.openController(); err != nil {
		return err
	}
	if err := n.openServices(); err != nil {
		return err
	}
	// These delete files, so they come after all that can refuse a newer release's state.
	n.departed = n.store.Departed()
	n.sweepTimelines(saved)
	machine := cfg.runtime()
	machine.Objects, machine.LogsDropped, machine.Allocatable = n.objects(), n.logsDropped, n.self.Status.Allocatable
	machine.ClusterDNS, machine.Objects.Services = n.services.NameServer, n.services.InNamespace
	machine.WantedImages, machine.ImagesArrived = n.wantedImages, func() { n.supervisor.RetryPulls() }
	if n.runtime, err = runtime.Open(machine); err != nil {
		return err
	}
	do := &executor.Executor{Runtime: n.runtime, Gate: n.gate, Services: n.services, Record: n.record, Secret: machine.Objects.Secret}
	n.supervisor = supervisor.New(supervisor.Config{Depart: n.depart, Priority: n.priority, Worker: worker.Config{
		NodeName: cfg.NodeName, MaxBackoff: cfg.MaxRestartBackoff, Now: newClock(),
		Note: n.note,
		Do:   n.counted(do.Do), Save: n.store.Save, Publish: n.publish, Record: n.record, Logger: cfg.Logger,
	}})

	empty, err := n.serve(ctx, saved)
	if empty {
		return errors.Join(err, n.services.Remove(context.WithoutCancel(ctx)), n.runtime.Shutdown(context.WithoutCancel(ctx)))
	}
	return errors.Join(err, n.runtime.Close())
}

// serve reports whether it left the machine without any running pod.
func (n *node) serve(ctx context.Context, saved []store.Saved) (empty bool, err error) {
	scrapers, err := n.listenForMetrics()
	if err != nil {
		return false, err
	} else if scrapers != nil {
		defer scrapers.Close()
	}
	listener, err := listen(n.cfg.Socket)
	if err != nil {
		return false, err
	}
	if err := share(n.cfg.Socket, n.cfg.SocketGroup); err != nil {
		return false, errors.Join(err, listener.Close())
	}
	// All of these go on during a drain at exit, after ctx has ended.
	life, end := context.WithCancelCause(context.WithoutCancel(ctx))
	var parts sync.WaitGroup
	defer parts.Wait()
	defer end(nil)

	known := n.restore(saved)
	n.events.FitTo(n.pods.Len)
	n.holdUntilPrepared()
	parts.Go(func() { n.services.Run(life) })
	parts.Go(func() { n.supervisor.Run(life, manifestPatience) })
	if n.store.Drained() {
		n.closeGate(drainedByUser)
		n.supervisor.Drain(drainedByUser)
	}
	read := make(chan struct{})
	parts.Go(func() { n.controller.Run(life) })
	parts.Go(func() { n.prepare(life, known) })
	parts.Go(func() { n.refreshFiles(life) })
	parts.Go(func() { n.claims.Retry(life, strayRetry) })
	parts.Go(func() { service.Watchdog(life, func() { n.supervisor.Ping(); n.controller.Ping() }) })
	// Not waited for: a manifest folder on a dead file server must not hold up the exit.
	go func() { end(n.watchManifests(life, sync.OnceFunc(func() { close(read) }))) }()
	select {
	case <-read:
	case <-life.Done():
	case <-time.After(manifestPatience):
	}
	port := access.Open(access.Config{Address: n.cfg.APIAddress, Dir: filepath.Join(n.cfg.StateDir, "tls"), Logger: n.cfg.Logger})
	served := n.api()
	served.Kubeconfig = port.Kubeconfig
	parts.Go(func() { end(api.Serve(life, listener, served)) })
	parts.Go(func() { end(api.Serve(life, port, served)) })
	if scrapers != nil {
		parts.Go(func() { end(n.exporter().Serve(life, scrapers)) })
	}
	service.Ready()
	n.cfg.Logger.Info("agent started", "manifests", n.cfg.ManifestDir, "socket", n.cfg.Socket)

	select {
	case <-life.Done():
		return false, context.Cause(life)
	case <-ctx.Done():
		parts.Go(func() { service.Stopping(life) })
		return n.leave(life)
	}
}

func (n *node) manifests() source.Config {
	return source.Config{Dir: n.cfg.ManifestDir, StateDir: filepath.Join(n.cfg.StateDir, "manifests"), Logger: n.cfg.Logger}
}

func (n *node) watchManifests(ctx context.Context, read func()) error {
	return source.Watch(ctx, n.manifests(), func(snapshot source.Snapshot) {
		if before := n.snapshot.Swap(&snapshot); before != nil && hasNewLogins(before.Objects, snapshot.Objects) {
			n.supervisor.RetryPulls()
		}
		n.requireClasses()
		n.objectsChanged(snapshot.Objects)
		n.services.Want(ctx, catalog.Objects[*v1.Service](snapshot.Objects))
		n.controller.SetObjects(snapshot.Objects)
		read()
	})
}
