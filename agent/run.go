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

	"podherd/agent/internal/builtin/claims"
	"podherd/agent/internal/builtin/services"
	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/node/systemd"
	"podherd/agent/internal/pods/admission"
	"podherd/agent/internal/pods/executor"
	"podherd/agent/internal/pods/supervisor"
	"podherd/agent/internal/pods/worker"
	"podherd/agent/internal/serve/api"
	"podherd/agent/internal/serve/auth"
	"podherd/agent/internal/source/files"
	"podherd/agent/internal/source/workloads/controller"
	"podherd/agent/internal/state/store"
	"podherd/agent/internal/status/cache"
	"podherd/agent/internal/status/events"
	"podherd/agent/internal/status/metrics"
	"podherd/runtime"
)

// manifestPatience is how long saved pods and the API wait for the first reading of the manifests.
const manifestPatience = 5 * time.Second

// agent is one running agent.
type agent struct {
	cfg        Config
	self       *v1.Node
	readiness  readiness
	store      *store.Store
	departed   *store.Removed
	events     *events.Log
	pods       *cache.Store[*v1.Pod]
	runtime    *runtime.Runtime
	gate       *admission.Gate
	supervisor *supervisor.Supervisor
	controller *controller.Controller
	claims     *claims.Book
	services   *services.Router
	configMaps *cache.Store[*v1.ConfigMap]
	stale      staleFiles
	tally      *metrics.Tally // nil without a metrics address
	snapshot   atomic.Pointer[files.Snapshot]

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
	a := &agent{cfg: cfg, pods: cache.New[*v1.Pod]()}
	if err := files.CheckSaved(a.manifests()); err != nil { // the watch begins too late to refuse
		return err
	}
	var saved []store.Saved
	if a.store, saved, err = store.Open(store.Config{StateDir: cfg.StateDir, RunDir: cfg.RunDir, Containerd: cfg.containerdName(), Logger: cfg.Logger}); err != nil {
		return err
	}
	defer a.store.Close()
	if err := a.openGate(); err != nil {
		return err
	}
	if a.events, err = events.Open(events.Config{Dir: filepath.Join(cfg.StateDir, "events"), NodeName: cfg.NodeName, Logger: cfg.Logger}); err != nil {
		return err
	}
	defer a.events.Close()
	if err := a.openObjects(); err != nil {
		return err
	}
	if err := a.openController(); err != nil {
		return err
	}
	if err := a.openServices(); err != nil {
		return err
	}
	// These delete files, so they come after all that can refuse a newer release's state.
	a.departed = a.store.Removed()
	a.sweepTimelines(saved)
	machine := cfg.runtime()
	machine.Objects, machine.LogsDropped, machine.Allocatable = a.objects(), a.logsDropped, a.self.Status.Allocatable
	machine.ClusterDNS, machine.Objects.Services = a.services.NameServer, a.services.InNamespace
	machine.WantedImages, machine.ImagesArrived = a.wantedImages, func() { a.supervisor.RetryPulls() }
	if a.runtime, err = runtime.Open(machine); err != nil {
		return err
	}
	do := &executor.Executor{Runtime: a.runtime, Gate: a.gate, Services: a.services, Record: a.record, Secret: machine.Objects.Secret}
	a.supervisor = supervisor.New(supervisor.Config{Depart: a.depart, Priority: a.priority, Worker: worker.Config{
		NodeName: cfg.NodeName, MaxBackoff: cfg.MaxRestartBackoff, Now: newClock(),
		Note: a.note,
		Do:   a.counted(do.Do), Save: a.store.Save, Publish: a.publish, Record: a.record, Logger: cfg.Logger,
	}})

	empty, err := a.serve(ctx, saved)
	if empty {
		return errors.Join(err, a.services.Remove(context.WithoutCancel(ctx)), a.runtime.Shutdown(context.WithoutCancel(ctx)))
	}
	return errors.Join(err, a.runtime.Close())
}

// serve reports whether it left the machine without any running pod.
func (a *agent) serve(ctx context.Context, saved []store.Saved) (empty bool, err error) {
	scrapers, err := a.listenForMetrics()
	if err != nil {
		return false, err
	} else if scrapers != nil {
		defer scrapers.Close()
	}
	listener, err := listen(a.cfg.Socket)
	if err != nil {
		return false, err
	}
	if err := share(a.cfg.Socket, a.cfg.SocketGroup); err != nil {
		return false, errors.Join(err, listener.Close())
	}
	// All of these go on during a drain at exit, after ctx has ended.
	life, end := context.WithCancelCause(context.WithoutCancel(ctx))
	var parts sync.WaitGroup
	defer parts.Wait()
	defer end(nil)

	known := a.restore(saved)
	a.events.FitTo(a.pods.Len)
	a.holdUntilPrepared()
	parts.Go(func() { a.services.Run(life) })
	parts.Go(func() { a.supervisor.Run(life, manifestPatience) })
	if a.store.Drained() {
		a.closeGate(drainedByUser)
		a.supervisor.Drain(drainedByUser)
	}
	read := make(chan struct{})
	parts.Go(func() { a.controller.Run(life) })
	parts.Go(func() { a.prepare(life, known) })
	parts.Go(func() { a.refreshFiles(life) })
	parts.Go(func() { a.claims.Retry(life, strayRetry) })
	parts.Go(func() { systemd.Watchdog(life, func() { a.supervisor.Ping(); a.controller.Ping() }) })
	// Not waited for: a manifest folder on a dead file server must not hold up the exit.
	go func() { end(a.watchManifests(life, sync.OnceFunc(func() { close(read) }))) }()
	select {
	case <-read:
	case <-life.Done():
	case <-time.After(manifestPatience):
	}
	port := auth.Open(auth.Config{Address: a.cfg.APIAddress, Dir: filepath.Join(a.cfg.StateDir, "tls"), Logger: a.cfg.Logger})
	served := a.api()
	served.Kubeconfig = port.Kubeconfig
	parts.Go(func() { end(api.Serve(life, listener, served)) })
	parts.Go(func() { end(api.Serve(life, port, served)) })
	if scrapers != nil {
		parts.Go(func() { end(a.exporter().Serve(life, scrapers)) })
	}
	systemd.Ready()
	a.cfg.Logger.Info("agent started", "manifests", a.cfg.ManifestDir, "socket", a.cfg.Socket)

	select {
	case <-life.Done():
		return false, context.Cause(life)
	case <-ctx.Done():
		parts.Go(func() { systemd.Stopping(life) })
		return a.leave(life)
	}
}

func (a *agent) manifests() files.Config {
	return files.Config{Dir: a.cfg.ManifestDir, StateDir: filepath.Join(a.cfg.StateDir, "manifests"), Logger: a.cfg.Logger}
}

func (a *agent) watchManifests(ctx context.Context, read func()) error {
	return files.Watch(ctx, a.manifests(), func(snapshot files.Snapshot) {
		if before := a.snapshot.Swap(&snapshot); before != nil && hasNewLogins(before.Objects, snapshot.Objects) {
			a.supervisor.RetryPulls()
		}
		a.requireClasses()
		a.objectsChanged(snapshot.Objects)
		a.services.Want(ctx, catalog.Objects[*v1.Service](snapshot.Objects))
		a.controller.SetObjects(snapshot.Objects)
		read()
	})
}
