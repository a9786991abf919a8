package agent

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"podherd/agent/internal/state/disk"

	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/builtin/claims"
	"podherd/agent/internal/builtin/services"
	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/node"
	"podherd/agent/internal/pods/admission"
	"podherd/agent/internal/pods/csi"
	"podherd/agent/internal/pods/devices"
	"podherd/agent/internal/pods/drain"
	"podherd/agent/internal/pods/eviction"
	"podherd/agent/internal/pods/executor"
	"podherd/agent/internal/pods/images"
	"podherd/agent/internal/pods/recovery"
	"podherd/agent/internal/pods/refresh"
	"podherd/agent/internal/pods/supervisor"
	"podherd/agent/internal/pods/worker"
	"podherd/agent/internal/serve/api"
	"podherd/agent/internal/source/files"
	"podherd/agent/internal/source/install"
	"podherd/agent/internal/source/plan"
	"podherd/agent/internal/source/workloads/controller"
	"podherd/agent/internal/state/store"
	"podherd/agent/internal/status/cache"
	"podherd/agent/internal/status/events"
	"podherd/agent/internal/status/metrics"
	"podherd/agent/internal/status/timeline"
	"podherd/internal/apitypes"
	"podherd/lifecycle"
	"podherd/runtime"
)

// agent is the parts of one running agent, in the order in which data flows through them.
type agent struct {
	cfg  Config
	node *v1.Node
	now  func() lifecycle.Instant
	// nodeNameFixed says that the user gave the name.
	nodeNameFixed bool
	// reloads takes the reason to end this run, and begin another.
	reloads chan error
	garbage *collector

	// The source.
	manifests  atomic.Pointer[files.Snapshot] // nil until they have been read
	actedOn    atomic.Pointer[files.Snapshot] // the last that the controller has acted on
	folder     *install.Folder
	controller *controller.Controller
	cluster    *cluster // nil unless the node has joined one
	// What pods use.
	claims   *claims.Binder
	csi      *csi.Volumes
	services serviceRouter
	access   access
	devices  *devices.Allocator
	// The pods.
	store      *store.Store
	disk       *disk.Guard
	recovery   *recovery.Recovery
	supervisor *supervisor.Supervisor
	drainer    *drain.Drainer
	gate       *admission.Gate
	evictor    *eviction.Monitor
	refresher  *refresh.Refresher
	runtime    *runtime.Runtime
	// networkChanges wakes followNetwork.
	networkChanges chan struct{}
	// Their status.
	network   *node.NetworkProblems
	status    *node.Status
	cache     *cache.Objects
	events    *events.Log
	timelines *timeline.Recorder
	counters  *metrics.Counters
	exporter  metrics.Exporter

	publishingIngresses sync.Mutex
}

// objects returns the current objects of the manifests.
func (a *agent) objects() catalog.Catalog {
	return cmp.Or(a.manifests.Load(), &files.Snapshot{}).Objects
}

// objectsOf adds those that are retained for a pod's revision. A cluster's pod sees none of them.
func (a *agent) objectsOf(pod *v1.Pod) catalog.Catalog {
	if ofCluster(pod) {
		return catalog.Catalog{}
	}
	return a.objects().Or(a.controller.RetainedFor(pod))
}

// secret finds the values to hide in a pod's output.
func (a *agent) secret(pod *v1.Pod, name string) (secret *v1.Secret, known bool) {
	if ofCluster(pod) && a.cluster == nil {
		return nil, false
	} else if ofCluster(pod) {
		return a.cluster.objects.Secret(pod, name)
	}
	return catalog.Get[*v1.Secret](a.objects().Or(a.controller.Retained()), pod.Namespace, name).Object, true
}

// fileObjects returns what a file's pod refers to.
func (a *agent) fileObjects(pod *v1.Pod) runtime.Objects {
	return runtime.Objects{
		Claim: a.claims.Use, CheckClaim: a.claims.CheckMounted, Services: a.services.InNamespace,
		Secret: func(namespace, name string) *v1.Secret {
			return catalog.Get[*v1.Secret](a.objectsOf(pod), namespace, name).Object
		},
		ConfigMap: func(namespace, name string) *v1.ConfigMap {
			return catalog.Get[*v1.ConfigMap](a.objectsOf(pod), namespace, name).Object
		},
		RuntimeHandler: func(name string) string {
			return cmp.Or(catalog.Get[*nodev1.RuntimeClass](a.objectsOf(pod), "", name).Object, &nodev1.RuntimeClass{}).Handler
		},
	}
}

// recordNode records an event of the node itself.
func (a *agent) recordNode(eventType, reason, message string) {
	a.events.RecordNow(v1.ObjectReference{Kind: "Node", APIVersion: "v1", Name: a.node.Name, UID: types.UID(a.node.Name)}, eventType, reason, message)
}

// repaired reports that the agent has put something right. what is a metric's label, such as "bridge".
func (a *agent) repaired(what, message string) {
	a.recordNode(v1.EventTypeWarning, "Repaired", message)
	a.counters.Repaired(what)
}

func (a *agent) resolverFollowed(pods int) {
	a.repaired("resolv.conf", fmt.Sprintf("The node's DNS settings have changed; updated /etc/resolv.conf in %d of its pods", pods))
}

// manifestsChanged hands new objects to all that uses them, and last to the controller, which makes pods of them.
func (a *agent) manifestsChanged(ctx context.Context, snapshot files.Snapshot) {
	before := a.manifests.Swap(&snapshot)
	a.reportServices(before, snapshot.Files)
	a.accessChanged(snapshot.Objects)
	a.gate.Recheck()
	a.publishWritten(snapshot)
	a.refresher.ObjectsChanged()
	a.services.Want(ctx, catalog.Objects[*v1.Service](snapshot.Objects))
	a.controller.SetObjects(snapshot.Objects)
	a.actedOn.Store(&snapshot)
	a.cache.ManifestsLoaded()
	a.supervisor.ObjectsChanged()
	if before != nil && images.HasNewCredentials(before.Objects, snapshot.Objects) {
		a.supervisor.ImagesArrived()
	}
}

// admission lists what a pod must pass before it starts. The first rule that objects gives the reason.
func (a *agent) admission(ctx context.Context) admission.Config {
	classes := admission.Classes(a.objectsOf)
	return admission.Config{Node: a.node, WithClasses: classes.Apply, Listeners: node.Listeners, KeepsAddress: a.services.KeepsAddress, Rules: []admission.Rule{
		a.controller.Rule, // stopped by hand
		a.claims.Rule,
		func(pod *v1.Pod) (held lifecycle.Held) {
			if a.manifests.Load() != nil { // before that no class is known to be missing
				held = classes.Rule(pod)
			}
			return held
		},
		a.drainer.Rule,
		a.recovery.Rule,
		a.services.Rule,
		func(pod *v1.Pod) lifecycle.Held { return a.evictor.Rule(classes.Priority(pod), pod) },
		admission.SysctlRule(a.cfg.AllowedUnsafeSysctls),
		admission.SchedulingGatesRule,
		admission.NodeRule(a.node, classes),
		a.devices.Rule,
	}, Devices: a.devices.Amounts, Cluster: a.clusterAdmission(ctx)}
}

// sinks lists who is told of each pod's status, in that order.
func (a *agent) sinks() []supervisor.Sink {
	return slices.Concat(a.cluster.sinks(), a.access.sinks(), []supervisor.Sink{
		a.counters,
		a.services, // before the cache: whoever sees a pod Ready may stop the one that it replaces
		cache.PodSink{Pods: a.cache.Pods, Copy: admission.Classes(a.objectsOf).Apply},
		a.devices, // before the gate: whoever is given a pod's place needs its devices
		a.gate,
		a.refresher,
		a.csi,
		a.evictor,
		a.controller, // last: a rollout goes on from what the others have seen
	})
}

// openSources reads the state of the parts that say what should exist. It deletes nothing, since each may refuse a newer release's.
func (a *agent) openSources() (err error) {
	a.folder = &install.Folder{Dir: a.cfg.ManifestDir, HistoryDir: a.cfg.statePath("history"), Objects: a.objects, Logger: a.cfg.Logger}
	if a.claims, err = claims.Open(claims.Config{
		RecordDir: a.cfg.statePath("claims"), DataDir: a.cfg.statePath("volumes"),
		Pods: a.filePods, Publish: a.cache.SetStorage, RuleChanged: a.gate.Recheck,
	}); err != nil {
		return err
	}
	if a.controller, err = controller.Open(controller.Config{
		CheckRoom: a.checkRoom, SaveFailed: a.disk.SaveFailed, MakeRoom: a.disk.MakeRoom,
		Store: a.store, Now: a.now, NodeMismatch: func(pod *v1.Pod) string { return admission.NodeMismatch(pod, a.node) },
		WantStorage: a.claims.Want, WantPods: func(set desired.Set) { a.supervisor.Want(set) },
		Publish: a.cache.SetWorkload, RuleChanged: a.gate.Recheck, Record: a.events.RecordNow, Logger: a.cfg.Logger,
	}); err != nil {
		return err
	}
	cfg := a.cfg.services()
	cfg.HostIP, cfg.Listeners = func() string { return a.runtime.HostIP() }, node.Listeners
	cfg.FirewallDamaged = func() { a.runtime.RestoreFirewall() }
	cfg.Repaired, cfg.NetworkProblem = a.repaired, a.network.Set
	cfg.Publish, cfg.RuleChanged, cfg.Record = a.cache.SetServices, a.gate.Recheck, a.events.RecordNow
	router, err := services.Open(cfg)
	a.services = a.routerOrOff(router)
	a.openAccess(router)
	return err
}

func (a *agent) openRuntime() (err error) {
	cfg := a.cfg.runtime()
	cfg.Allocatable, cfg.ClusterDNS = a.node.Status.Allocatable, a.services.NameServer
	cfg.Objects = a.fileObjects(&v1.Pod{})
	cfg.Objects.ForPod = a.runtimeObjects
	cfg.WantedImages = func() ([]runtime.ImageUse, bool) {
		known := a.manifests.Load() != nil
		return images.InUse(a.objects(), a.cache.Pods.All()), known
	}
	cfg.MakeRoom, cfg.Devices = a.disk.MakeRoom, a.devices.Edits
	cfg.NetworkChanged, cfg.NetworkRepaired, cfg.NetworkProblem = a.networkChanged, a.repaired, a.network.Set
	cfg.ImagesArrived = func() {
		a.supervisor.ImagesArrived()
		if c := a.cluster; c != nil {
			c.newImages.Store(true)
			c.recheckNode()
		}
	}
	cfg.Warn = func(pod *v1.Pod, reason, message string) {
		a.events.RecordPod(pod, lifecycle.Event{At: time.Now(), Type: v1.EventTypeWarning, Reason: reason, Message: message})
	}
	cfg.LogsDropped = func(ref v1.ObjectReference, container string, lines int64) {
		if pod, ok := a.cache.Pods.Get(ref.Namespace, ref.Name); ok && pod.UID == ref.UID {
			a.events.RecordPod(pod, lifecycle.Event{
				Container: container, Type: v1.EventTypeWarning, Reason: "LogsDropped",
				Message: fmt.Sprintf("Dropped %d lines of output that could not be written to %s", lines, a.cfg.LogDir),
			})
		}
	}
	if a.cluster != nil {
		a.cluster.configureMachine(&cfg, a.cfg.NodeName)
	}
	a.runtime, err = runtime.Open(cfg)
	a.status.Runtime = a.runtime
	return err
}

// wirePods connects the parts that run pods.
func (a *agent) wirePods() {
	classes := admission.Classes(a.objectsOf)
	a.timelines = &timeline.Recorder{
		Store: timeline.Store{Dir: a.cfg.statePath("timelines")}, Removed: a.store.Removed(), Events: a.events.Store(), Logs: a.runtime, Secret: a.secret,
		Locate: func(pod *v1.Pod) (map[string]int, string) { return files.Locate(a.cfg.ManifestDir, pod) }, Logger: a.cfg.Logger,
		OOMKills: a.runtime.OOMKills,
	}
	execute := &executor.Executor{
		Sandboxes: withCSI{a.runtime, a.csi}, Images: a.runtime, Containers: a.runtime, Services: a.services,
		Allocate: a.gate.Resize, Resize: a.runtime.Resize,
		Admit: a.admit, PrepareDevices: a.devices.Prepare, AwaitObjects: a.awaitObjects, WithClasses: classes.Apply, Secret: a.secret, Record: a.events.RecordPod,
	}
	a.supervisor = supervisor.New(supervisor.Config{
		Sinks: a.sinks(), Priority: classes.Priority, HasVolumes: a.csi.Has, Unadopted: func(pod desired.Pod) bool { return a.recovery.Unadopted(pod) },
		Worker: worker.Config{
			NodeName: a.cfg.NodeName, MaxBackoff: a.cfg.MaxRestartBackoff, Now: a.now, HostIP: a.runtime.HostIP, HostAddresses: a.runtime.HostAddresses,
			Account: a.accountOf, Save: a.savePod, DrainFact: a.drainFact, Record: a.events.RecordPod, Timeline: a.timelines.Add, Logger: a.cfg.Logger,
			InGracePeriod: a.runtime.SetInGracePeriod,
			Do: func(ctx context.Context, job worker.Job) lifecycle.Fact {
				if job.Op.Kind == lifecycle.CreateSandbox || job.Op.Kind == lifecycle.Start {
					a.garbage.extendBurst()
					defer a.garbage.extendBurst()
				}
				fact := execute.Do(ctx, job)
				a.counters.Fact(job.Pod.UID, fact)
				return fact
			},
		},
		Removed: func(pod *v1.Pod) {
			a.timelines.KeepRemoved(pod)
			a.deleteState(pod)
		},
	})
	a.recovery = recovery.New(recovery.Config{
		Store: a.store, Runtime: withCSI{a.runtime, a.csi}, Logger: a.cfg.Logger,
		Adopt: func(saved store.Saved) error { return a.supervisor.Restore(saved, a.runtime.SandboxAlive) },
		RuleChanged: func() {
			a.supervisor.Recheck()
			a.devices.Recheck()
			a.gate.Recheck()
		},
	})
	a.drainer = drain.New(drain.Config{Store: a.store, Supervisor: a.supervisor, Unmanaged: a.recovery.Unmanaged, RuleChanged: func() {
		a.gate.Recheck()
		a.cluster.recheckNode()
	}})
}

func (a *agent) meter() metrics.Meter { return metrics.Meter{Self: a.node, Usage: a.runtime.Usage} }

// api lists the groups of routes.
func (a *agent) api(kubeconfig api.Kubeconfig) http.Handler {
	pods, created := a.cache.Pods, metav1.NewTime(node.CreatedAt(a.cfg.StateDir, a.cfg.statePath("node.json")))
	locate := func(source, name string) map[string]int { return files.LocateObject(a.cfg.ManifestDir, source, name) }
	return api.Handler(
		api.Manifests{
			Dir: a.cfg.ManifestDir, Objects: a.objects,
			Files: func() []ManifestFile { return a.cluster.withoutIngresses(a.cluster.withoutServices(a.manifestFiles())) }, Joined: a.cluster != nil,
			Plan: func(ctx context.Context, files []apitypes.File) ([]apitypes.Change, error) {
				defer a.services.AwaitRules(ctx) // "unchanged" says that the files have had their effect
				changes, err := plan.Of(files, a.controller.Objects())
				return changes, cmp.Or(err, a.cluster.refuseServices(changes))
			},
		},
		api.Apply{Folder: a.folder},
		api.Pods{Store: pods, Submit: a.supervisor.Submit},
		api.Logs{Pods: pods, Removed: a.timelines.Removed, Read: a.runtime.ReadLog, Logger: a.cfg.Logger},
		api.Histories{Pods: pods, Removed: a.timelines.Removed, History: a.history},
		api.Sessions{Pods: pods, Runtime: a.runtime},
		api.Events{Store: a.events.Store()},
		api.Node{Describe: a.describeNode, Created: created, Drainer: a.drainer},
		api.Namespaces{Store: a.cache.Namespaces, Created: created},
		api.Health{Loaded: a.cache.Loaded},
		api.Cluster{Describe: a.describeLink, Reload: func() { a.reload("it has joined one") }, Leave: a.askToLeave},
		api.Images{Store: a.runtime},
		api.Storage{Objects: a.cache, Binder: a.claims},
		api.Workloads{Objects: a.cache, Controller: a.controller},
		api.Top{Pods: pods, Meter: a.meter()},
		a.metricsRoutes(),
		api.Services{Objects: a.cache},
		api.ServiceEvidence{
			Objects:   a.cache,
			Listeners: func(pod *v1.Pod) ([]apitypes.Listener, error) { return node.PodListeners(pod, a.runtime.SocketTable) },
			Locate:    locate,
		},
		api.Ingresses{Objects: a.cache, Locate: locate},
		api.Accounts{Accounts: a.access.accounts},
		api.NoCustomResources{},
		api.Reviews{Policy: a.access.currentPolicy},
		kubeconfig,
	)
}
