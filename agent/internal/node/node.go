// Package node describes the machine that the agent runs on. It reads /proc
// and /sys, and changes nothing. Read [Node] first, then [Status].
package node

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Config is what the user says about the node.
type Config struct {
	Name   string
	Labels map[string]string
	Taints []v1.Taint
	// StateDir is on the disk that holds the pods' data.
	StateDir string
	// Exact keeps memory and disk to the byte, as a cluster expects. Otherwise they are rounded to read well.
	Exact bool
}

// Node returns the machine as Kubernetes describes one. All of it is allocatable until [Reserve], though huge pages not also as memory.
func Node(cfg Config) (*v1.Node, error) {
	var memory unix.Sysinfo_t
	var disk unix.Statfs_t
	if err := unix.Sysinfo(&memory); err != nil {
		return nil, fmt.Errorf("measure the memory: %w", err)
	}
	if err := unix.Statfs(cfg.StateDir, &disk); err != nil {
		return nil, fmt.Errorf("measure %s: %w", cfg.StateDir, err)
	}
	size := mebibytes
	if cfg.Exact {
		size = func(bytes int64) resource.Quantity { return *resource.NewQuantity(bytes, resource.BinarySI) }
	}
	capacity := HugePages()
	maps.DeleteFunc(capacity, func(_ v1.ResourceName, amount resource.Quantity) bool { return amount.IsZero() })
	capacity[v1.ResourceCPU] = *resource.NewQuantity(int64(runtime.NumCPU()), resource.DecimalSI)
	capacity[v1.ResourceMemory] = size(int64(memory.Totalram) * int64(memory.Unit))
	capacity[v1.ResourceEphemeralStorage] = size(int64(disk.Blocks) * int64(disk.Bsize)) //nolint:unconvert // Bsize is narrower on some machines
	allocatable, ordinary := maps.Clone(capacity), capacity.Memory().Value()
	for name, amount := range capacity {
		if strings.HasPrefix(string(name), v1.ResourceHugePagesPrefix) {
			ordinary -= amount.Value()
		}
	}
	allocatable[v1.ResourceMemory] = size(ordinary)
	labels := map[string]string{
		v1.LabelHostname: cfg.Name, v1.LabelOSStable: runtime.GOOS, v1.LabelArchStable: runtime.GOARCH,
		"beta.kubernetes.io/os": runtime.GOOS, "beta.kubernetes.io/arch": runtime.GOARCH,
	}
	maps.Copy(labels, cfg.Labels)
	return &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: cfg.Name, Labels: labels},
		Spec:       v1.NodeSpec{Taints: cfg.Taints},
		Status:     v1.NodeStatus{Capacity: capacity, Allocatable: allocatable},
	}, nil
}

// mebibytes rounds down, to a figure that reads well.
func mebibytes(bytes int64) resource.Quantity {
	return *resource.NewQuantity(bytes>>20<<20, resource.BinarySI)
}

// HugePages has every size that the kernel knows, even if there is no such page.
func HugePages() v1.ResourceList {
	list := v1.ResourceList{}
	dirs, _ := filepath.Glob("/sys/kernel/mm/hugepages/hugepages-*kB")
	for _, dir := range dirs {
		kilobytes, _ := strconv.ParseInt(strings.TrimSuffix(strings.TrimPrefix(filepath.Base(dir), "hugepages-"), "kB"), 10, 64)
		text, _ := os.ReadFile(filepath.Join(dir, "nr_hugepages"))
		if count, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
			name := v1.ResourceHugePagesPrefix + resource.NewQuantity(kilobytes<<10, resource.BinarySI).String()
			list[v1.ResourceName(name)] = *resource.NewQuantity(count*kilobytes<<10, resource.BinarySI)
		}
	}
	return list
}
