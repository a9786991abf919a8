package cgroup

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
)

// Period is the time over which a CPU quota counts, in microseconds.
const Period = 100_000

const defaultShares = 1024

// Limits are what a cgroup enforces. A Quota, Memory or PIDs of zero means none.
type Limits struct {
	Shares uint64
	Quota  int64 // microseconds in each Period
	Memory int64
	PIDs   int64 // processes and threads
}

// LimitsOf converts the requests and limits of a container or a pod.
func LimitsOf(requests, limits v1.ResourceList) Limits {
	const maxCores = 1_000_000 // cores; it keeps the products far from overflow
	millicores := func(list v1.ResourceList) int64 {
		if list.Cpu().CmpInt64(maxCores) > 0 {
			return maxCores * 1000
		}
		return list.Cpu().MilliValue()
	}
	l := Limits{Shares: uint64(min(max(millicores(requests)*1024/1000, 2), 262144)), Memory: limits.Memory().Value()}
	if limit := millicores(limits); limit > 0 {
		l.Quota = max(limit*Period/1000, 1000)
	}
	return l
}

// weight maps the shares of cgroup v1 to v2 so that the ends and the defaults, 1024 and 100, meet.
func (l Limits) weight() uint64 {
	log := math.Log2(float64(l.Shares))
	return uint64(min(max(math.Ceil(math.Pow(10, (log*log+125*log)/612-7.0/34)-1e-9), 1), 10000))
}

// writeLimits makes a cgroup where systemd does not.
func (d Driver) writeLimits(path string, l Limits) error {
	var errs []error
	set := func(controller, file, value string) { errs = append(errs, d.write(path, controller, file, value)) }
	shares, quota, memory := "cpu.shares", "cpu.cfs_quota_us", "memory.limit_in_bytes"
	sharesValue, quotaValue := l.Shares, strconv.FormatInt(l.Quota, 10)
	if d.V2 {
		shares, quota, memory = "cpu.weight", "cpu.max", "memory.max"
		sharesValue, quotaValue = l.weight(), fmt.Sprint(l.Quota, Period)
	}
	if d.CPU {
		set("cpu", shares, strconv.FormatUint(sharesValue, 10))
	}
	if l.Quota > 0 {
		set("cpu", quota, quotaValue)
	}
	if l.Memory > 0 {
		set("memory", memory, strconv.FormatInt(l.Memory, 10))
	}
	if l.PIDs > 0 {
		set("pids", "pids.max", strconv.FormatInt(l.PIDs, 10))
	}
	return errors.Join(errs...)
}

// write sets one file of a cgroup, which it makes if need be.
func (d Driver) write(path, controller, file, value string) error {
	dir := d.dir(controller, path)
	err := os.MkdirAll(dir, 0o755)
	if d.V2 {
		for _, parent := range slices.Compact([]string{mountPoint, filepath.Dir(dir)}) {
			err = errors.Join(err, os.WriteFile(filepath.Join(parent, "cgroup.subtree_control"), []byte("+"+controller), 0))
		}
	}
	return errors.Join(err, os.WriteFile(filepath.Join(dir, file), []byte(value), 0))
}
