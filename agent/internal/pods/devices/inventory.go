package devices

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"podherd/agent/internal/desired"
	"podherd/internal/sorting"
	"podherd/lifecycle"
	"podherd/lifecycle/podspec"
	"podherd/runtime"
)

// reasonWaiting is that of a pod which has its place on the node, but not its devices.
const reasonWaiting = "WaitingForDevice"

type device struct {
	ID string `json:"id"`
	// Aliases are what else a CDI spec may call it.
	Aliases   []string `json:"aliases,omitempty"`
	NUMANodes []int64  `json:"numaNodes,omitempty"`
	healthy   bool
}

func (d device) fromSpec() bool { return len(d.Aliases) > 0 }

type offerState int

const (
	awaited offerState = iota // its plugin registered with an earlier agent, or has yet to list its devices
	listed
	gone    // its plugin went, less than the grace period ago
	expired // and longer ago
)

// offer is the devices of one resource. It is replaced, and never changed.
type offer struct {
	state   offerState
	devices []device
	plugin  *plugin // nil for a CDI spec's, and while there is no connection
	// names has the IDs and aliases of the devices that are listed. Some plugins list tens of thousands.
	names sets.Set[string]
}

func listing(devices []device, from *plugin) *offer {
	o := &offer{state: listed, devices: devices, plugin: from, names: sets.New[string]()}
	for _, d := range devices {
		o.names.Insert(d.ID).Insert(d.Aliases...)
	}
	return o
}

// has finds a device under any of its names.
func (o *offer) has(d device) bool {
	return o != nil && (o.names.Has(d.ID) || o.names.HasAny(d.Aliases...))
}

func (o *offer) healthy() []device {
	return slices.DeleteFunc(slices.Clone(o.devices), func(d device) bool { return !d.healthy || o.state != listed })
}

// need is one limit of one container.
type need struct {
	container string
	resource  v1.ResourceName
	count     int
	// passesOn says that it is a plain init container's, whose devices those after it may have.
	passesOn bool
}

// needsOf lists them in the order in which the containers start.
func needsOf(pod *v1.Pod) (needs []need) {
	for i, c := range podspec.Containers(&pod.Spec) {
		first := len(needs)
		for name, limit := range c.Resources.Limits {
			if limit.Sign() > 0 && desired.Extended(name) {
				needs = append(needs, need{c.Name, name, int(min(limit.Value(), 1<<24)), i < len(pod.Spec.InitContainers) && !podspec.IsSidecar(c)})
			}
		}
		sorting.Sort(needs[first:], func(a, b need) int { return strings.Compare(string(a.resource), string(b.resource)) })
	}
	return needs
}

// grant is what a need was given.
type grant struct {
	Container string              `json:"container"`
	Resource  v1.ResourceName     `json:"resource"`
	Devices   []device            `json:"devices"`
	Edits     runtime.DeviceEdits `json:"edits"`
	PreStart  bool                `json:"preStart,omitempty"`
}

func (n need) servedBy(g grant) bool { return g.Container == n.container && g.Resource == n.resource }

// holder is a pod that asks for devices.
type holder struct {
	pod    *v1.Pod // nil for one that is only known from the saved allocations
	grants []grant
	// reserved are kept from others while a plugin is asked for them.
	reserved []grant
	// idle says that it has no containers. It asks for its devices again before it gets any.
	idle bool
	// lost says that it runs with devices of which there is no record.
	lost bool
	// allocating is held from the first call to a plugin to the last. It guards no field.
	allocating sync.Mutex
}

func (h *holder) grantFor(n need) *grant {
	if h != nil {
		if i := slices.IndexFunc(h.grants, n.servedBy); i >= 0 {
			return &h.grants[i]
		}
	}
	return nil
}

func devicesIn(grants []grant, name v1.ResourceName) (devices []device) {
	for _, g := range grants {
		if g.Resource == name {
			devices = append(devices, g.Devices...)
		}
	}
	return devices
}

func idsOf(devices []device) (ids []string) {
	for _, d := range devices {
		ids = append(ids, d.ID)
	}
	return ids
}

// inventory decides who gets which device. It has no clock and does no I/O.
type inventory struct {
	// plugins has every resource that a plugin ever registered.
	plugins, fromSpecs map[v1.ResourceName]*offer
	specsRead          bool
	// brokenSpecs and notServing may be why a resource is missing.
	brokenSpecs []string
	notServing  string
	// forgot says that the saved allocations could not be loaded, and unreadable why, if they may still be whole. Neither changes.
	forgot     bool
	unreadable error
	holders    map[types.UID]*holder
}

func newInventory() inventory {
	return inventory{plugins: map[v1.ResourceName]*offer{}, holders: map[types.UID]*holder{}}
}

// offerOf lets a plugin win over a spec, also during its grace period. It returns nil if there is neither.
func (inv *inventory) offerOf(name v1.ResourceName) *offer {
	if o := inv.plugins[name]; o != nil && o.state != expired || inv.fromSpecs[name] == nil {
		return o
	}
	return inv.fromSpecs[name]
}

func (inv *inventory) offers() map[v1.ResourceName]*offer {
	all := maps.Clone(inv.plugins)
	for name := range inv.fromSpecs {
		all[name] = inv.offerOf(name)
	}
	return all
}

func (inv *inventory) holderOf(pod *v1.Pod) *holder {
	if inv.holders[pod.UID] == nil {
		inv.holders[pod.UID] = &holder{}
	}
	inv.holders[pod.UID].pod = pod
	return inv.holders[pod.UID]
}

// isDevice is false of a resource of a cluster's pod that was never a plugin's here. It stands for something else, such as a licence.
func (inv *inventory) isDevice(pod *v1.Pod, name v1.ResourceName) bool {
	h := inv.holders[pod.UID]
	mayHaveBeen := inv.unreadable != nil || inv.forgot && desired.Admitted(pod) || h != nil && h.lost
	return desired.OriginOf(pod) != desired.Cluster || inv.plugins[name] != nil || mayHaveBeen
}

func (inv *inventory) needs(pod *v1.Pod) []need {
	return slices.DeleteFunc(needsOf(pod), func(n need) bool { return !inv.isDevice(pod, n.resource) })
}

// free returns the healthy devices that no other pod than uid has, under any name.
func (inv *inventory) free(name v1.ResourceName, uid types.UID) []device {
	own, others := sets.New[string](), sets.New[string]()
	for owner, h := range inv.holders {
		for _, d := range devicesIn(slices.Concat(h.grants, h.reserved), name) {
			if owner == uid {
				own.Insert(d.ID)
			} else {
				others.Insert(d.ID).Insert(d.Aliases...)
			}
		}
	}
	// Its own stay a pod's when a reboot has swapped their aliases, such as indexes.
	return slices.DeleteFunc(inv.offerOf(name).healthy(), func(d device) bool { return others.Has(d.ID) || !own.Has(d.ID) && others.HasAny(d.Aliases...) })
}

// unmatched is true of a device from a spec that the plugin does not know by name, or the reverse. It may be any of the free ones.
func (inv *inventory) unmatched(name v1.ResourceName, d device) bool {
	o := inv.offerOf(name)
	return d.fromSpec() != (o == inv.fromSpecs[name]) && !o.has(d)
}

// countHeld counts the devices that pods have, and that are therefore not free.
func (inv *inventory) countHeld(name v1.ResourceName) int {
	held := sets.New[string]()
	for _, h := range inv.holders {
		for _, d := range devicesIn(slices.Concat(h.grants, h.reserved), name) {
			if !inv.unmatched(name, d) {
				held.Insert(d.ID)
			}
		}
	}
	return held.Len()
}

// unavailable says why a pod must wait for a resource, however little of it the pod wants. A cluster's
// new pod is rejected instead, unless the plugin is only late.
func (inv *inventory) unavailable(pod *v1.Pod, name v1.ResourceName) lifecycle.Held {
	o, ofCluster := inv.offerOf(name), desired.OriginOf(pod) == desired.Cluster
	waiting := func(why string) lifecycle.Held {
		if inv.notServing != "" {
			why += "; " + inv.notServing
		}
		if !ofCluster && !desired.Admitted(pod) {
			return lifecycle.Held{Reason: lifecycle.ReasonUnschedulable, Message: fmt.Sprintf("Insufficient %s: %s", name, why)}
		}
		return lifecycle.Held{Reason: reasonWaiting, Message: why}
	}
	switch {
	case inv.unreadable != nil:
		return waiting(fmt.Sprintf("the devices that pods have are not known (%v); restart the agent once that is mended", inv.unreadable))
	case !inv.isDevice(pod, name) || o != nil && o.state != awaited && inv.mayReject(pod):
		return lifecycle.Held{}
	case !inv.specsRead && (o == nil || o.state == expired):
		return lifecycle.Held{Message: "waiting for the CDI specs to be read"}
	case o == nil || o.state == expired:
		return waiting(strings.Join(append([]string{fmt.Sprintf("no device plugin or CDI spec offers %s", name)}, inv.brokenSpecs...), "; "))
	case o.state != listed:
		return waiting(fmt.Sprintf("the device plugin of %s has not registered and listed its devices yet", name))
	case len(o.healthy()) == 0:
		return waiting(fmt.Sprintf("no device of %s is healthy", name))
	}
	return lifecycle.Held{}
}

// mayReject is true of a cluster's pod until it has once been admitted or given a device.
func (inv *inventory) mayReject(pod *v1.Pod) bool {
	h := inv.holders[pod.UID]
	return desired.OriginOf(pod) == desired.Cluster && !desired.Admitted(pod) && (h == nil || len(h.grants) == 0)
}

// inDoubt returns an error if another pod than uid may be using any device of a resource.
func (inv *inventory) inDoubt(name v1.ResourceName, uid types.UID) error {
	for _, owner := range slices.Sorted(maps.Keys(inv.holders)) {
		switch h := inv.holders[owner]; {
		case owner == uid || h.pod == nil || h.idle:
		case h.lost && slices.ContainsFunc(inv.needs(h.pod), func(n need) bool { return n.resource == name }):
			return waitFor("the record of which %s pod %s has is lost; delete that pod", name, desired.NameOf(h.pod))
		case slices.ContainsFunc(devicesIn(h.grants, name), func(d device) bool { return inv.unmatched(name, d) }):
			return waitFor("the plugin and the CDI spec of %s name its devices differently, so pod %s may have any of them; delete that pod", name, desired.NameOf(h.pod))
		}
	}
	return nil
}

// choice is what a need can be given.
type choice struct {
	// first are the devices that it takes over from init containers, and then those that it had before. rest are the other free ones.
	first, rest []device
}

// choose follows the grants that the pod's earlier needs have got.
func (inv *inventory) choose(uid types.UID, needs []need, earlier []grant) (c choice, err error) {
	n, h := needs[len(earlier)], inv.holders[uid]
	taken, reusable, before := sets.New[string](), sets.New[string](), sets.New[string]()
	for i, g := range earlier {
		if g.Resource == n.resource && needs[i].passesOn {
			reusable.Insert(idsOf(g.Devices)...)
		} else if g.Resource == n.resource {
			taken.Insert(idsOf(g.Devices)...)
		}
	}
	if g := h.grantFor(n); g != nil {
		before.Insert(idsOf(g.Devices)...)
	}
	free := slices.DeleteFunc(inv.free(n.resource, uid), func(d device) bool { return taken.Has(d.ID) })
	if len(free) < n.count {
		return c, desired.DeviceShortage{Name: n.resource, Requested: int64(n.count), Available: int64(len(free)), Healthy: int64(len(inv.offerOf(n.resource).healthy()))}
	}
	var kept []device
	for _, d := range free {
		switch {
		case reusable.Has(d.ID):
			c.first = append(c.first, d)
		case before.Has(d.ID):
			kept = append(kept, d)
		default:
			c.rest = append(c.rest, d)
		}
	}
	c.first = append(c.first, kept...)
	return c, nil
}

// pick fills up with what the plugin prefers, as far as that is free.
func (c choice) pick(count int, preferred []string) []device {
	wanted := sets.New(preferred...)
	liked := slices.DeleteFunc(slices.Clone(c.rest), func(d device) bool { return !wanted.Has(d.ID) })
	others := slices.DeleteFunc(slices.Clone(c.rest), func(d device) bool { return wanted.Has(d.ID) })
	picked := slices.Clone(slices.Concat(c.first, liked, others)[:count])
	sorting.Sort(picked, func(a, b device) int { return strings.Compare(a.ID, b.ID) })
	return picked
}

// check says whether all of a pod's needs can be met, so that no plugin is asked in vain.
func (inv *inventory) check(pod *v1.Pod, needs []need) error {
	var grants []grant
	for _, n := range needs {
		if held := inv.unavailable(pod, n.resource); held.Message != "" {
			return waitError{held}
		}
		c, err := inv.choose(pod.UID, needs, grants)
		if err == nil {
			err = inv.inDoubt(n.resource, pod.UID)
		}
		if err != nil {
			return err
		}
		grants = append(grants, grant{Resource: n.resource, Devices: c.pick(n.count, nil)})
	}
	return nil
}

// waitError is no reason to reject a pod.
type waitError struct{ lifecycle.Held }

func (e waitError) Error() string { return e.Message }

func waitFor(format string, args ...any) error {
	return waitError{lifecycle.Held{Reason: reasonWaiting, Message: fmt.Sprintf(format, args...)}}
}
