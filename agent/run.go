package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"podherd/agent/internal/node"
	"podherd/agent/internal/node/systemd"
	"podherd/agent/internal/pods/admission"
	"podherd/agent/internal/pods/recovery"
	"podherd/agent/internal/pods/refresh"
	"podherd/agent/internal/serve/api"
	"podherd/agent/internal/serve/auth"
	"podherd/agent/internal/source/files"
	"podherd/agent/internal/state/store"
	"podherd/agent/internal/status/cache"
	"podherd/agent/internal/status/events"
	"podherd/agent/internal/status/metrics"
)

const (
	// manifestTimeout is how long saved pods and the API wait for the first reading of the manifests.
	manifestTimeout = 5 * time.Second
	// exitTimeout is how long the agent waits for its parts to end. One may be stuck in the kernel, or in another program.
	exitTimeout = 10 * time.Second
)

// Run keeps the pods in cfg.ManifestDir running until ctx ends. It then leaves
// them running, unless the machine is shutting down or cfg.DrainOnExit is set.
func Run(ctx context.Context, cfg Config) error {
	if os.Geteuid() != 0 {
		return errors.New("the agent needs root; run it with sudo")
	}
	for {
		err := run(ctx, cfg)
		if !runsAgain(err) {
			return err
		}
		cfg.Logger.Info("loading the saved state again", "reason", err)
	}
}

func runsAgain(err error) bool {
	return errors.Is(err, recovery.ErrReadable) || errors.Is(err, errReload)
}

func nodeName(given string) (string, error) {
	if given != "" {
		return given, nil
	}
	name, err := os.Hostname()
	if err != nil {
		return "", fmt.Errorf("name the node: %w", err)
	}
	return strings.ToLower(name), nil
}

// run opens the state and the runtime, serves, and closes them.
func run(ctx context.Context, cfg Config) (err error) {
	a := &agent{cfg: cfg, now: node.NewClock(), cache: cache.NewObjects(), gate: admission.New(), refresher: refresh.New(), reloads: make(chan error, 1)}
	a.cache.BeginLoading()
	if err := a.openCluster(); err != nil {
		return err
	}
	defer a.closeCluster()
	cfg, a.counters = a.cfg, metrics.NewCounters()
	if err := files.CheckSaved(cfg.files()); err != nil { // the watch begins too late to refuse
		return err
	}
	var saved []store.Saved
	if a.store, saved, err = store.Open(store.Config{StateDir: cfg.StateDir, RunDir: cfg.RunDir, Containerd: cfg.containerdName(), Logger: cfg.Logger}); err != nil {
		return err
	}
	defer a.store.Close()
	a.garbage = newCollector()
	if len(saved) > 0 {
		a.garbage.extendBurst()
	}
	defer a.garbage.endBurst() // or the next run would take the burst's percentage for the usual one
	if a.node, err = node.Node(node.Config{Name: cfg.NodeName, Labels: cfg.NodeLabels, Taints: cfg.NodeTaints, StateDir: cfg.StateDir, Exact: a.cluster != nil}); err != nil {
		return err
	}
	if err := a.openEviction(); err != nil {
		return err
	}
	a.status = &node.Status{Node: a.node, Drained: a.store.Drained}
	a.network, a.networkChanges = &node.NetworkProblems{Status: a.status, Logger: cfg.Logger}, make(chan struct{}, 1)
	if a.events, err = events.Open(events.Config{Dir: cfg.statePath("events"), NodeName: cfg.NodeName, Logger: cfg.Logger, Forward: a.cluster.eventSink()}); err != nil {
		return err
	}
	defer a.events.Close()
	a.openDisk()
	if err := a.openCSI(); err != nil {
		return err
	}
	if err := a.openSources(); err != nil {
		return err
	}
	if err := a.openDevices(); err != nil {
		return err
	}
	if err := a.openRuntime(); err != nil {
		return err
	}
	a.wirePods()

	empty, err := a.serve(ctx, saved)
	if empty {
		return errors.Join(err, a.services.Remove(context.WithoutCancel(ctx)), a.runtime.Shutdown(context.WithoutCancel(ctx)))
	}
	return errors.Join(err, a.runtime.Close())
}

// serve reports whether it left the machine without any running pod.
func (a *agent) serve(ctx context.Context, saved []store.Saved) (empty bool, err error) {
	var scrapers net.Listener
	if a.cfg.MetricsAddress != "" {
		if scrapers, err = a.listenForMetrics(ctx); err != nil {
			return false, fmt.Errorf("%w; choose another --metrics-address", err)
		}
		defer scrapers.Close()
	}
	socket, err := auth.ListenSocket(a.cfg.Socket, a.cfg.SocketGroup)
	if err != nil {
		return false, err
	}

	// The parts go on during a drain at exit, after ctx has ended.
	life, end := context.WithCancelCause(context.WithoutCancel(ctx))
	a.exporter = a.newExporter(life)
	var parts sync.WaitGroup
	defer func() {
		if end(nil); !waitFor(&parts, exitTimeout) {
			a.cfg.Logger.Warn("exiting although some work has not ended", "waited", exitTimeout)
			if empty = false; runsAgain(err) { // that work must not overlap the next run's
				err = errors.New("the saved state must be loaded again; start the agent again")
			}
		}
	}()
	select {
	case <-a.start(life, end, &parts, saved):
	case <-life.Done():
	case <-time.After(manifestTimeout):
	}

	port := auth.Open(auth.Config{Address: a.cfg.APIAddress, Dir: a.cfg.statePath("tls"), Logger: a.cfg.Logger})
	handler := api.WithImpersonation(a.api(port.Kubeconfig), a.access.currentPolicy)
	// Logged first, so that whoever has had an answer also finds this line.
	a.cfg.Logger.Info("agent started", "manifests", a.cfg.ManifestDir, "socket", a.cfg.Socket)
	parts.Go(func() { end(api.Serve(life, socket, handler, a.cfg.Logger)) })
	parts.Go(func() { end(api.Serve(life, port, handler, a.cfg.Logger)) })
	parts.Go(func() { end(a.access.serve(life, handler)) })
	if scrapers != nil {
		parts.Go(func() { end(a.exporter.Serve(life, scrapers)) })
	}
	systemd.Ready()
	defer freeMemoryAfterStartUp().Stop()

	select {
	case <-life.Done():
		return false, context.Cause(life)
	case <-a.recovery.Readable(life):
		return false, recovery.ErrReadable
	case err := <-a.reloads:
		return false, err
	case <-ctx.Done():
	}
	parts.Go(func() { systemd.Stopping(life) })
	why := a.whyDrainOnExit(life)
	if why == "" {
		a.cfg.Logger.Info("agent exiting; pods keep running")
		return false, nil
	}
	a.cfg.Logger.Info("stopping all pods", "reason", why)
	err = a.drainForExit(life, why)
	return err == nil, err
}

// start adopts the saved pods and starts the parts. Its channel is closed once the manifests have been read.
func (a *agent) start(ctx context.Context, end context.CancelCauseFunc, parts *sync.WaitGroup, saved []store.Saved) <-chan struct{} {
	a.adopt(saved)
	a.devices.Restored()
	a.timelines.Sweep(a.recovery.Knows)
	a.events.FitTo(a.cache.Pods.Len)

	parts.Go(func() { a.disk.Run(ctx) })
	hostIP, addresses := a.runtime.HostIP(), a.runtime.HostAddresses() // before any worker has asked
	parts.Go(func() { a.followNetwork(ctx, hostIP, addresses) })
	parts.Go(func() { a.services.Run(ctx) })
	parts.Go(func() { a.claims.Run(ctx) })
	parts.Go(func() { a.csi.Run(ctx) })
	parts.Go(func() { a.devices.Run(ctx) })
	parts.Go(func() { a.gate.Run(ctx, a.admission(ctx)) })
	parts.Go(func() { a.supervisor.Run(ctx, manifestTimeout) })
	a.drainer.Resume()
	parts.Go(func() { a.controller.Run(ctx) })
	parts.Go(func() { a.recovery.Run(ctx, func() { a.runtime.TendImages(ctx, a.cfg.ImageDir, a.recovery.Prepared) }) })
	if a.cluster == nil || !a.cluster.link.SettingsLost() { // else it would take the cluster's DNS from running pods
		parts.Go(func() { a.runtime.FollowResolver(ctx, a.cache.Pods.All, a.resolverFollowed) })
	}
	parts.Go(func() { a.refresher.Run(ctx, a.runtime.RefreshVolumes, a.events.RecordPod) })
	parts.Go(func() { a.evictor.Run(ctx, a.eviction()) })
	parts.Go(func() { systemd.Watchdog(ctx, func() { a.supervisor.Ping(); a.controller.Ping() }) })
	if a.cluster != nil {
		a.startCluster(ctx, parts)
	} else {
		a.removeClusterPods(saved)
		parts.Go(func() { a.removeStandIn(ctx) })
	}

	read := make(chan struct{})
	wasRead := sync.OnceFunc(func() {
		a.services.AwaitRules(ctx) // until then the API would list no Service
		close(read)
	})
	go func() { // not waited for: a manifest folder on a dead file server must not hold up the exit
		a.folder.Resume()
		context.AfterFunc(ctx, a.folder.Close)
		end(files.Watch(ctx, a.watchedFiles(), func(snapshot files.Snapshot) {
			a.manifestsChanged(ctx, snapshot)
			wasRead()
		}))
	}()
	return read
}

// whyDrainOnExit returns "" if the pods are to keep running.
func (a *agent) whyDrainOnExit(ctx context.Context) string {
	// The file lets a package's removal ask this of a service that is already running.
	asked := os.Remove(filepath.Join(a.cfg.RunDir, "drain-on-exit")) == nil
	if systemd.MachineIsStopping(ctx) {
		return "the machine is shutting down"
	} else if asked || a.cfg.DrainOnExit {
		return "the agent is exiting"
	}
	return ""
}

func waitFor(parts *sync.WaitGroup, timeout time.Duration) bool {
	ended := make(chan struct{})
	go func() {
		parts.Wait()
		close(ended)
	}()
	select {
	case <-ended:
		return true
	case <-time.After(timeout):
		return false
	}
}
