package cgroup

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"podherd/internal/psi"
)

// Stats is Usage, and what else a monitoring system asks of a cgroup. What the kernel does not count is zero.
type Stats struct {
	Usage
	Path string
	// Periods are those of the CPU limit that have passed.
	Periods, ThrottledPeriods int64
	Throttled                 time.Duration
	// Charged is all the memory, in bytes, of which RSS is anonymous and Cache is files.
	Charged, RSS, Cache         int64
	PageFaults, MajorPageFaults int64
	Disks                       []DiskIO
	// Stalls are counted only on cgroup v2.
	Stalls []psi.Stall
}

// DiskIO is the traffic with one block device, such as "8:0".
type DiskIO struct {
	Device                                 string
	Reads, Writes, ReadBytes, WrittenBytes int64
}

// Stats reads a container's counters, or with no id its pod's, or with no uid either those of all pods together.
func (d Driver) Stats(uid, id string) (Stats, error) { return d.stats(os.DirFS(mountPoint), uid, id) }

func (d Driver) stats(root fs.FS, uid, id string) (Stats, error) {
	switch {
	case uid == "":
		return d.readStats(newCounters(root, d.topPath()))
	case id == "":
		return d.readStats(newCounters(root, d.podPath(uid)))
	}
	return ofContainer(d, root, uid, id, d.readStats)
}

func (d Driver) readStats(c *counters) (s Stats, err error) {
	if s.Usage, err = d.readUsage(c); err != nil {
		return s, err
	}
	s.Path = c.cgroup
	if d.V2 {
		cpu := func(key string) int64 { return c.number("", "cpu.stat", key+" ") }
		memory := func(key string) int64 { return c.number("", "memory.stat", key+" ") }
		s.Periods, s.ThrottledPeriods, s.Throttled = cpu("nr_periods"), cpu("nr_throttled"), time.Duration(cpu("throttled_usec"))*time.Microsecond
		s.Charged, s.RSS, s.Cache = c.number("", "memory.current", ""), memory("anon"), memory("file")
		s.PageFaults, s.MajorPageFaults = memory("pgfault"), memory("pgmajfault")
		s.Disks = disksOfV2(c.text("", "io.stat"))
		s.Stalls = psi.Read(func(resource string) string { return c.text("", resource+".pressure") })
		return s, nil
	}
	cpu := func(key string) int64 { return c.number("cpu", "cpu.stat", key+" ") }
	memory := func(key string) int64 { return c.number("memory", "memory.stat", "total_"+key+" ") }
	s.Periods, s.ThrottledPeriods, s.Throttled = cpu("nr_periods"), cpu("nr_throttled"), time.Duration(cpu("throttled_time"))
	s.Charged, s.RSS, s.Cache = c.number("memory", "memory.usage_in_bytes", ""), memory("rss"), memory("cache")
	s.PageFaults, s.MajorPageFaults = memory("pgfault"), memory("pgmajfault")
	s.Disks = disksOfV1(c)
	return s, nil
}

// disksOfV2 reads lines such as "8:0 rbytes=4096 wbytes=0 rios=1 wios=0".
func disksOfV2(text string) (disks []DiskIO) {
	for line := range strings.Lines(text) {
		var d DiskIO
		if _, err := fmt.Sscanf(line, "%s rbytes=%d wbytes=%d rios=%d wios=%d", &d.Device, &d.ReadBytes, &d.WrittenBytes, &d.Reads, &d.Writes); err == nil {
			disks = append(disks, d)
		}
	}
	return disks
}

// disksOfV1 reads lines such as "8:0 Read 4096", from two files.
func disksOfV1(c *counters) (disks []DiskIO) {
	const operations, bytes = "blkio.throttle.io_serviced_recursive", "blkio.throttle.io_service_bytes_recursive"
	for line := range strings.Lines(c.text("blkio", operations)) {
		if fields := strings.Fields(line); len(fields) == 3 && fields[1] == "Read" {
			d := DiskIO{Device: fields[0]}
			d.Reads, _ = strconv.ParseInt(fields[2], 10, 64)
			d.Writes = c.number("blkio", operations, d.Device+" Write ")
			d.ReadBytes, d.WrittenBytes = c.number("blkio", bytes, d.Device+" Read "), c.number("blkio", bytes, d.Device+" Write ")
			disks = append(disks, d)
		}
	}
	return slices.DeleteFunc(disks, func(d DiskIO) bool { return d.Reads+d.Writes == 0 }) // v1 may list every device
}
