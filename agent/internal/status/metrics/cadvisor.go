package metrics

import (
	"context"
	"os"
	"path/filepath"
	goruntime "runtime"

	v1 "k8s.io/api/core/v1"

	"podherd/internal/psi"
	"podherd/lifecycle/podspec"
)

// cgroupSeries are those that a pod and each of its containers have.
var cgroupSeries = []struct {
	name, kind, help string
	value            func(reading) float64
}{
	{"cpu_usage_seconds_total", "counter", "CPU time used.", func(r reading) float64 { return r.CPU.Seconds() }},
	{"cpu_cfs_periods_total", "counter", "Periods of the CPU limit that have passed.", func(r reading) float64 { return float64(r.Periods) }},
	{"cpu_cfs_throttled_periods_total", "counter", "Periods in which the CPU limit was reached.", func(r reading) float64 { return float64(r.ThrottledPeriods) }},
	{"cpu_cfs_throttled_seconds_total", "counter", "Time spent waiting at the CPU limit.", func(r reading) float64 { return r.Throttled.Seconds() }},
	{"memory_usage_bytes", "gauge", "All memory charged.", func(r reading) float64 { return float64(r.Charged) }},
	{"memory_working_set_bytes", "gauge", "Memory charged, less inactive file cache.", func(r reading) float64 { return float64(r.Memory) }},
	{"memory_rss", "gauge", "Anonymous memory, in bytes.", func(r reading) float64 { return float64(r.RSS) }},
	{"memory_cache", "gauge", "File cache, in bytes.", func(r reading) float64 { return float64(r.Cache) }},
	{"start_time_seconds", "gauge", "When it began.", func(r reading) float64 { return float64(r.began.Unix()) }},
}

// addCgroups writes the series of cAdvisor that dashboards read. A pod's own have an empty
// container and image, by which queries keep from counting its containers twice.
func (r *Reporter) addCgroups(ctx context.Context, p *exposition) error {
	_, capacity, err := readNode()
	if err != nil {
		return err
	}
	p.family("machine_cpu_cores", "gauge", "Logical CPUs.").add("", float64(goruntime.NumCPU()))
	p.family("machine_memory_bytes", "gauge", "The machine's memory.").add("", float64(capacity))
	addCgroup, addInterface := cgroupFamilies(p), interfaceFamilies(p)
	layers := p.family("container_fs_usage_bytes", "gauge", "What the container has written to its root filesystem.")
	addStalls(p, label("container", "")+label("id", "/")+label("image", "")+label("name", "")+label("namespace", "")+label("pod", ""), psi.Read(func(resource string) string {
		text, _ := os.ReadFile("/proc/pressure/" + resource) // not every kernel has it
		return string(text)
	}))
	pods := r.readPods()
	measured := r.disksOf(ctx, pods)
	for _, pod := range pods {
		labels := func(container, path, image, name string) string {
			return label("container", container) + label("id", path) + label("image", image) + label("name", name) + pod.labels()
		}
		addCgroup(labels("", pod.Path, "", ""), pod.reading)
		for _, c := range pod.containers {
			of := labels(c.name, c.Path, c.image, c.id)
			addCgroup(of, c.reading)
			if spec := podspec.Container(&pod.pod.Spec, c.name); spec != nil {
				addLimits(subject{p, "container_spec_", of}, spec.Resources.Limits)
			}
			if layer, known := measured[pod.pod.UID].Layers[c.name]; known {
				layers.add(of, float64(layer.Bytes))
			}
		}
		// Queries expect these from a pause container, so they need an image.
		for _, i := range r.interfacesOf(pod.pod) {
			addInterface(labels("", pod.Path, pod.pod.Spec.Containers[0].Image, string(pod.uid))+label("interface", i.name), i)
		}
	}
	return nil
}

func cgroupFamilies(p *exposition) (add func(labels string, of reading)) {
	var families []*family
	for _, series := range cgroupSeries {
		families = append(families, p.family("container_"+series.name, series.kind, series.help))
	}
	counter := func(name, help string) *family { return p.family("container_fs_"+name+"_total", "counter", help) }
	reads, writes := counter("reads", "Reads from the device."), counter("writes", "Writes to the device.")
	read, written := counter("reads_bytes", "Bytes read from the device."), counter("writes_bytes", "Bytes written to the device.")
	return func(labels string, of reading) {
		for i, series := range cgroupSeries {
			families[i].add(labels, series.value(of))
		}
		addStalls(p, labels, of.Stalls)
		for _, disk := range of.Disks {
			labels := labels + label("device", deviceName(disk.Device))
			reads.add(labels, float64(disk.Reads))
			writes.add(labels, float64(disk.Writes))
			read.add(labels, float64(disk.ReadBytes))
			written.add(labels, float64(disk.WrittenBytes))
		}
	}
}

func addStalls(p *exposition, labels string, stalls []psi.Stall) {
	for _, stall := range stalls {
		name, help := "_waiting_seconds_total", "Time in which some task waited for "
		if stall.Full {
			name, help = "_stalled_seconds_total", "Time in which all tasks waited for "
		}
		p.family("container_pressure_"+stall.Resource+name, "counter", help+stall.Resource+".").add(labels, stall.Total.Seconds())
	}
}

func addLimits(of subject, limits v1.ResourceList) {
	const period, leastQuota = 100_000, 1000 // in microseconds
	of.gauge("memory_limit_bytes", "The memory limit, or 0 without one.", float64(limits.Memory().Value()))
	of.gauge("cpu_period", "The period of the CPU limit, in microseconds.", period)
	if millicores := limits.Cpu().MilliValue(); millicores > 0 {
		of.gauge("cpu_quota", "The CPU time allowed in each period, in microseconds.", float64(max(leastQuota, millicores*period/1000)))
	}
}

// deviceName turns "8:0" into "/dev/sda" if it can.
func deviceName(number string) string {
	if target, err := os.Readlink("/sys/dev/block/" + number); err == nil {
		return "/dev/" + filepath.Base(target)
	}
	return number
}

func interfaceFamilies(p *exposition) (add func(labels string, of netInterface)) {
	direction := func(name, done string) func(string, traffic) {
		counter := func(what, help string) *family {
			return p.family("container_network_"+name+"_"+what+"_total", "counter", help+" that the pod "+done+".")
		}
		bytes, packets := counter("bytes", "Bytes"), counter("packets", "Packets")
		errors, dropped := counter("errors", "Errors among the packets"), counter("packets_dropped", "Drops among the packets")
		return func(labels string, t traffic) {
			bytes.add(labels, float64(t.bytes))
			packets.add(labels, float64(t.packets))
			errors.add(labels, float64(t.errors))
			dropped.add(labels, float64(t.dropped))
		}
	}
	received, sent := direction("receive", "received"), direction("transmit", "sent")
	return func(labels string, of netInterface) {
		received(labels, of.received)
		sent(labels, of.sent)
	}
}
