package metrics

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"syscall"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"podherd/agent/internal/node"
	"podherd/lifecycle/podspec"
	"podherd/runtime"
)

var processStart = time.Now()

// Summary is the document of /stats/summary. A brief one has only CPU and memory.
func (r *Reporter) Summary(ctx context.Context, brief bool) (*stats.Summary, error) {
	machine, capacity, err := readNode()
	if err != nil {
		return nil, err
	}
	r.rates.forgetOld()
	s := &stats.Summary{Pods: []stats.PodStats{}, Node: stats.NodeStats{
		NodeName: r.NodeName, StartTime: metav1.NewTime(machine.began), CPU: r.cpuStats("node", machine), Memory: memoryStats(machine, capacity),
	}}
	if self, err := readSelf(); err == nil {
		s.Node.SystemContainers = append(s.Node.SystemContainers, r.containerStats(stats.SystemContainerKubelet, "agent", self, 0))
	}
	if all, err := r.Runtime.PodStats(nil); err == nil { // else there has been no pod yet
		s.Node.SystemContainers = append(s.Node.SystemContainers, r.containerStats(stats.SystemContainerPods, "pods", reading{all, machine.began, time.Now()}, capacity))
	}
	pods := r.readPods()
	for _, p := range pods {
		s.Pods = append(s.Pods, r.podStats(p))
	}
	if !brief {
		r.addDetails(ctx, s, pods)
	}
	return s, nil
}

// readSelf measures the agent's process, whose cgroup it may share with others.
func readSelf() (reading, error) {
	self := reading{began: processStart, at: time.Now()}
	var used syscall.Rusage
	err := errors.Join(syscall.Getrusage(syscall.RUSAGE_SELF, &used), scanProc("self/status", "VmRSS:", &self.Memory), scanProc("self/status", "RssAnon:", &self.RSS))
	self.CPU, self.Memory, self.RSS = time.Duration(used.Utime.Nano()+used.Stime.Nano()), self.Memory<<10, self.RSS<<10
	self.Charged, self.PageFaults, self.MajorPageFaults = self.Memory, int64(used.Minflt+used.Majflt), int64(used.Majflt) //nolint:unconvert // narrower on some machines
	return self, err
}

func count(n int64) *uint64 { return new(uint64(max(0, n))) }

func (r *Reporter) cpuStats(key string, of reading) *stats.CPUStats {
	return &stats.CPUStats{Time: metav1.NewTime(of.at), UsageCoreNanoSeconds: count(int64(of.CPU)), UsageNanoCores: count(int64(r.rates.cores(key, of) * 1e9))}
}

// memoryStats says what is available only below a limit.
func memoryStats(of reading, limit int64) *stats.MemoryStats {
	m := &stats.MemoryStats{
		Time: metav1.NewTime(of.at), UsageBytes: count(of.Charged), WorkingSetBytes: count(of.Memory), RSSBytes: count(of.RSS),
		PageFaults: count(of.PageFaults), MajorPageFaults: count(of.MajorPageFaults),
	}
	if limit > 0 {
		m.AvailableBytes = count(limit - of.Memory)
	}
	return m
}

func (r *Reporter) containerStats(name, key string, of reading, limit int64) stats.ContainerStats {
	return stats.ContainerStats{Name: name, StartTime: metav1.NewTime(of.began), CPU: r.cpuStats(key, of), Memory: memoryStats(of, limit)}
}

func (r *Reporter) podStats(p podReading) stats.PodStats {
	s := stats.PodStats{
		PodRef:    stats.PodReference{Namespace: p.pod.Namespace, Name: p.name, UID: string(p.uid)},
		StartTime: metav1.NewTime(p.began), CPU: r.cpuStats(p.Path, p.reading), Memory: memoryStats(p.reading, 0), Containers: []stats.ContainerStats{},
	}
	for _, c := range p.containers {
		limits := cmp.Or(podspec.Container(&p.pod.Spec, c.name), &v1.Container{}).Resources.Limits
		s.Containers = append(s.Containers, r.containerStats(c.name, c.Path, c.reading, limits.Memory().Value()))
	}
	return s
}

// filesystem is nil if it could not be measured.
type filesystem = *node.Disk

func (r *Reporter) filesystemOf(dir string) filesystem {
	disk, err := r.Disk(dir)
	if err != nil {
		return nil
	}
	return &disk
}

func (r *Reporter) imageFilesystem(ctx context.Context) filesystem {
	dir, err := r.Runtime.ImageFolder(ctx)
	if err != nil { // containerd is away
		return nil
	}
	return r.filesystemOf(dir)
}

// partStats describes some files, and the filesystem that they are on.
func partStats(on filesystem, used runtime.DiskUsage, at time.Time) *stats.FsStats {
	s := &stats.FsStats{Time: metav1.NewTime(at), UsedBytes: count(used.Bytes), InodesUsed: count(used.Inodes)}
	if on != nil {
		s.AvailableBytes, s.CapacityBytes, s.InodesFree, s.Inodes = count(on.Bytes.Available), count(on.Bytes.Capacity), count(on.Inodes.Available), count(on.Inodes.Capacity)
	}
	return s
}

func wholeStats(whole filesystem, at time.Time) *stats.FsStats {
	if whole == nil {
		return nil
	}
	return partStats(whole, usedOf(*whole), at)
}

// addDetails adds the network, disks and processes. s.Pods is in the order of pods.
func (r *Reporter) addDetails(ctx context.Context, s *stats.Summary, pods []podReading) {
	state, logs, images, now := r.filesystemOf(r.StateDir), r.filesystemOf(r.LogDir), r.imageFilesystem(ctx), time.Now()
	s.Node.Network, s.Node.Fs = networkStats(r.interfacesOf(nil)), wholeStats(state, now)
	s.Node.Runtime = &stats.RuntimeStats{ImageFs: wholeStats(images, now), ContainerFs: wholeStats(images, now)}
	if pids, err := (node.Machine{}).PIDs(); err == nil {
		s.Node.Rlimit = &stats.RlimitStats{Time: metav1.NewTime(now), MaxPID: &pids.Capacity, NumOfRunningProcesses: new(pids.Capacity - pids.Available)}
	}
	measured := r.disksOf(ctx, pods)
	for i, p := range pods {
		pod := &s.Pods[i]
		pod.Network = networkStats(r.interfacesOf(p.pod))
		disks, known := measured[p.pod.UID]
		if !known {
			continue
		}
		pod.EphemeralStorage, pod.VolumeStats = partStats(state, disks.ephemeral(), disks.at), volumeStats(p.pod, disks, state)
		for j := range pod.Containers {
			c := &pod.Containers[j]
			c.Rootfs, c.Logs = partStats(images, disks.Layers[c.Name], disks.at), partStats(logs, disks.Logs[c.Name], disks.at)
		}
	}
}

func volumeStats(pod *v1.Pod, disks podDisks, state filesystem) (volumes []stats.VolumeStats) {
	for _, name := range slices.Sorted(maps.Keys(disks.EmptyDirs)) {
		volumes = append(volumes, stats.VolumeStats{Name: name, FsStats: *partStats(state, disks.EmptyDirs[name], disks.at)})
	}
	for _, name := range slices.Sorted(maps.Keys(disks.filesystems)) {
		use := disks.filesystems[name]
		volume := stats.VolumeStats{Name: name, FsStats: *partStats(&use.Disk, use.Used, disks.at)}
		if claim := claimOf(pod, name); claim != "" {
			volume.PVCRef = &stats.PVCReference{Namespace: pod.Namespace, Name: claim}
		}
		volumes = append(volumes, volume)
	}
	return volumes
}

// networkStats takes eth0 for the main interface, or else the one that has received most.
func networkStats(interfaces []netInterface) *stats.NetworkStats {
	if len(interfaces) == 0 {
		return nil
	}
	s := &stats.NetworkStats{Time: metav1.Now()}
	for _, i := range interfaces {
		one := stats.InterfaceStats{Name: i.name, RxBytes: &i.received.bytes, RxErrors: &i.received.errors, TxBytes: &i.sent.bytes, TxErrors: &i.sent.errors}
		s.Interfaces = append(s.Interfaces, one)
		if s.Name == "" || i.name == "eth0" || s.Name != "eth0" && i.received.bytes > *s.RxBytes {
			s.InterfaceStats = one
		}
	}
	return s
}
