package cgroup

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"

	v1 "k8s.io/api/core/v1"
)

// Period is the time over which a CPU quota counts, in microseconds.
const Period = 100_000

// Limits are what a cgroup enforces. A Quota or Memory of zero means none.
type Limits struct {
	Shares uint64
	Quota  int64 // microseconds in each Period
	Memory int64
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

// writeLimits makes a pod's cgroup where systemd does not.
func (d Driver) writeLimits(uid string, l Limits) error {
	var errs []error
	set := func(controller, file, value string) {
		dir := filepath.Join(mountPoint, controller, d.podPath(uid))
		if d.V2 {
			dir = filepath.Join(mountPoint, d.podPath(uid))
		}
		errs = append(errs, os.MkdirAll(dir, 0o755))
		for _, parent := range []string{mountPoint, filepath.Dir(dir)} {
			if d.V2 {
				errs = append(errs, os.WriteFile(filepath.Join(parent, "cgroup.subtree_control"), []byte("+"+controller), 0))
			}
		}
		errs = append(errs, os.WriteFile(filepath.Join(dir, file), []byte(value), 0))
	}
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
	return errors.Join(errs...)
}
