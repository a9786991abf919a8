package csi

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"podherd/agent/internal/node/plugins"
)

// The API server's limits for a CSINode. One entry past them would keep out those of all drivers.
const maxNameLength, maxNodeIDLength = 63, 256

// driver is one registration. It never changes.
type driver struct {
	endpoint string
	entry    storagev1.CSINodeDriver
	topology map[string]string
}

// Drivers are the registered CSI drivers, which it lists in the CSINode. It is safe for concurrent use.
type Drivers struct {
	cfg        Config
	registered func()
	woken      chan struct{}

	mu sync.Mutex
	// byName has a key for each driver that has registered since the start. During an upgrade one may have two sockets, the newest last.
	byName  map[string][]*driver
	nodeUID types.UID
}

func newDrivers(cfg Config, registered func()) *Drivers {
	return &Drivers{cfg: cfg, registered: registered, woken: make(chan struct{}, 1), byName: map[string][]*driver{}}
}

// named returns nil for a driver that is not registered.
func (d *Drivers) named(name string) *driver {
	d.mu.Lock()
	defer d.mu.Unlock()
	if all := d.byName[name]; len(all) > 0 {
		return all[len(all)-1]
	}
	return nil
}

// Register is the [plugins.Handler] of CSI drivers. It works while the API server is away, so that volumes can still be unmounted.
func (d *Drivers) Register(ctx context.Context, plugin plugins.Plugin) (deregister func(), err error) {
	added, err := describe(ctx, plugin)
	if err == nil {
		if unlabelled := d.label(ctx, added); isRefusal(unlabelled) {
			err = unlabelled
		}
	}
	if err != nil {
		return nil, fmt.Errorf("CSI driver %q: %w", plugin.Name, err)
	}
	change := func(message string, next func([]*driver) []*driver) {
		d.mu.Lock()
		d.byName[plugin.Name] = next(d.byName[plugin.Name])
		d.mu.Unlock()
		d.cfg.Logger.Info(message, "driver", plugin.Name)
		d.wake()
		d.registered()
	}
	change("a CSI driver has registered", func(all []*driver) []*driver { return append(all, added) })
	return func() {
		change("a CSI driver's registration has gone", func(all []*driver) []*driver {
			return slices.DeleteFunc(all, func(other *driver) bool { return other == added })
		})
	}, nil
}

func describe(ctx context.Context, plugin plugins.Plugin) (*driver, error) {
	if len(plugin.Name) > maxNameLength || len(validation.IsDNS1123Subdomain(strings.ToLower(plugin.Name))) > 0 {
		return nil, fmt.Errorf("its name must be a domain name of at most %d characters", maxNameLength)
	} else if !slices.ContainsFunc(plugin.Versions, func(v string) bool { return strings.HasPrefix(strings.TrimPrefix(v, "v"), "1.") }) {
		return nil, fmt.Errorf("it speaks the CSI versions %q, and podherd needs 1.x", plugin.Versions)
	}
	c, err := dial(plugin.Endpoint)
	if err != nil {
		return nil, err
	}
	defer c.close()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	info, err := c.NodeGetInfo(ctx, &spec.NodeGetInfoRequest{})
	if err != nil {
		return nil, fmt.Errorf("NodeGetInfo: %w", err)
	} else if info.NodeId == "" || len(info.NodeId) > maxNodeIDLength {
		return nil, fmt.Errorf("its node ID must have 1 to %d characters", maxNodeIDLength)
	}
	d := &driver{endpoint: plugin.Endpoint, topology: info.AccessibleTopology.GetSegments()}
	d.entry = storagev1.CSINodeDriver{Name: plugin.Name, NodeID: info.NodeId, TopologyKeys: slices.Sorted(maps.Keys(d.topology))}
	if limit := info.MaxVolumesPerNode; limit > 0 {
		d.entry.Allocatable = &storagev1.VolumeNodeResources{Count: new(int32(min(limit, math.MaxInt32)))}
	}
	return d, nil
}

func (d *Drivers) wake() {
	select {
	case d.woken <- struct{}{}:
	default:
	}
}

func (d *Drivers) nodeChanged() {
	node := d.cfg.Node()
	d.mu.Lock()
	defer d.mu.Unlock()
	if node != nil && node.UID != d.nodeUID {
		d.nodeUID = node.UID
		d.wake()
	}
}
