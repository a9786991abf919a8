package metrics

import (
	"context"
	"errors"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/node"
	"podherd/runtime"
)

// Reporter gives a monitoring system the documents that it reads from a kubelet. It must not be copied.
type Reporter struct {
	NodeName string
	// Version is the one that the Node shows as its kubelet's.
	Version func() string
	Pods    func() []*v1.Pod
	// InCluster returns a pod's name and UID in the cluster.
	InCluster func(*v1.Pod) (name string, uid types.UID)
	Runtime   StatsRuntime
	// Disk measures the filesystem that holds a folder.
	Disk             func(dir string) (node.Disk, error)
	StateDir, LogDir string
	// DriverStats, if set, has a key for each of a pod's CSI volumes, and nil for one that its driver does not measure.
	// early asks to be called again at the next request.
	DriverStats func(context.Context, *v1.Pod) (volumes map[string]*VolumeUse, early bool)
	// Claims is nil where only the claims that pods have mounted are reported.
	Claims   *ClaimFolders
	Counters *Counters
	Health   *Health
	// CredentialExpiry returns the zero time for a credential that is no certificate.
	CredentialExpiry func() time.Time
	// Stopped is closed to end the walks through pods' files, which may outlast a request.
	Stopped <-chan struct{}

	rates rates
	walks walks
}

// StatsRuntime measures pods.
type StatsRuntime interface {
	RunStats(runtime.Run) (runtime.Stats, error)
	PodStats(*v1.Pod) (runtime.Stats, error)
	PodStorage(ctx context.Context, pod *v1.Pod, all bool, counted func(runtime.StorageUsage)) error
	VolumeMounts(*v1.Pod) map[string]string
	SocketTable(pod *v1.Pod, name string) ([]byte, error)
	ImageFolder(context.Context) (string, error)
}

// reading is what something had used at one time, since it began.
type reading struct {
	runtime.Stats
	began, at time.Time
}

type podReading struct {
	reading
	pod        *v1.Pod
	name       string // in the cluster, as uid is
	uid        types.UID
	containers []containerReading
}

type containerReading struct {
	reading
	name, image, id string
}

// readPods leaves out the pods and containers that do not run, or have just ended. The cluster's pods
// come first, so that a name which the files use too, for a claim or a mirror, means what it does in the cluster.
func (r *Reporter) readPods() []podReading {
	byOrigin := map[desired.Origin][]podReading{}
	for _, pod := range r.Pods() {
		if pod.Status.StartTime == nil {
			continue
		}
		stats, err := r.Runtime.PodStats(pod)
		if err != nil {
			continue
		}
		p := podReading{reading: reading{stats, pod.Status.StartTime.Time, time.Now()}, pod: pod}
		p.name, p.uid = r.InCluster(pod)
		for _, c := range statuses(pod) {
			if c.State.Running == nil {
				continue
			}
			if stats, err := r.Runtime.RunStats(runtime.Run{Pod: pod, Container: c.Name, Number: int(c.RestartCount)}); err == nil {
				_, id, _ := strings.Cut(c.ContainerID, "://")
				p.containers = append(p.containers, containerReading{reading{stats, c.State.Running.StartedAt.Time, time.Now()}, c.Name, c.Image, id})
			}
		}
		origin := desired.OriginOf(pod)
		byOrigin[origin] = append(byOrigin[origin], p)
	}
	return append(byOrigin[desired.Cluster], byOrigin[desired.Files]...)
}

func (p podReading) labels() string {
	return label("namespace", p.pod.Namespace) + label("pod", p.name)
}

// readNode has the working set by which pods are evicted. capacity is the machine's memory.
func readNode() (n reading, capacity int64, err error) {
	cpu, err := sampleNode()
	memory, errMemory := node.ClusterMachine{}.MemoryUse()
	var booted int64
	err = errors.Join(err, errMemory, scanProc("stat", "\nbtime ", &booted))
	_ = errors.Join(scanProc("vmstat", "\npgfault ", &n.PageFaults), scanProc("vmstat", "\npgmajfault ", &n.MajorPageFaults)) // not every kernel counts them
	n.CPU, n.began, n.at = cpu.CPU, time.Unix(booted, 0), cpu.at
	n.Charged, n.Memory, n.RSS = memory.Charged, memory.WorkingSet, memory.Anonymous
	return n, memory.Capacity, err
}
