package devices

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
	"podherd/internal/sorting"
	"podherd/lifecycle"
)

const (
	// conditionType is also the reason of the events.
	conditionType = "DeviceUnhealthy"
	// maxNamed is how many devices one message names.
	maxNamed = 5
)

type deviceKey struct {
	resource v1.ResourceName
	id       string
}

// troubles says what is wrong with each device that is unhealthy, or that a pod has and is no longer listed.
// While a plugin is away, what was last known stands.
func (inv *inventory) troubles(last map[deviceKey]string) map[deviceKey]string {
	found := map[deviceKey]string{}
	known := func(name v1.ResourceName) bool {
		o := inv.offerOf(name)
		return o == nil && inv.specsRead || o != nil && o.state == listed
	}
	for name, o := range inv.offers() {
		for _, d := range o.devices {
			if !d.healthy && known(name) {
				found[deviceKey{name, d.ID}] = "is unhealthy"
			}
		}
	}
	for _, h := range inv.holders {
		for _, g := range h.grants {
			for _, d := range g.Devices {
				if known(g.Resource) && !inv.offerOf(g.Resource).has(d) && (!d.fromSpec() || inv.specsRead && !inv.fromSpecs[g.Resource].has(d)) {
					found[deviceKey{g.Resource, d.ID}] = "is no longer offered"
				}
			}
		}
	}
	for key, what := range last {
		if o := inv.offerOf(key.resource); o != nil && (o.state == awaited || o.state == gone) {
			found[key] = what
		}
	}
	return found
}

// owners has the pod of each device that is not free.
func (inv *inventory) owners() map[deviceKey]*v1.Pod {
	owners := map[deviceKey]*v1.Pod{}
	for _, h := range inv.holders {
		for _, g := range h.grants {
			for _, d := range g.Devices {
				owners[deviceKey{g.Resource, d.ID}] = h.pod
			}
		}
	}
	return owners
}

// describe puts the first few devices into a sentence.
func describe(troubles map[deviceKey]string, owners map[deviceKey]*v1.Pod) string {
	keys := sorting.Sorted(maps.Keys(troubles), func(a, b deviceKey) int { return cmp.Or(cmp.Compare(a.resource, b.resource), cmp.Compare(a.id, b.id)) })
	var lines []string
	for _, key := range keys[:min(len(keys), maxNamed)] {
		line := fmt.Sprintf("Device %s of %s %s", key.id, key.resource, troubles[key])
		if pod := owners[key]; pod != nil {
			line += fmt.Sprintf(", and pod %s has it", desired.NameOf(pod))
		}
		lines = append(lines, line)
	}
	if len(keys) > maxNamed {
		lines = append(lines, fmt.Sprintf("%d more devices are in trouble", len(keys)-maxNamed))
	}
	return strings.Join(lines, ". ")
}

// report tells of the devices whose health has changed. It is called under the lock.
func (a *Allocator) report() {
	if a.restoring {
		return
	}
	before, now := a.reported, a.troubles(a.reported)
	if a.reported = now; len(before)+len(now) == 0 {
		return
	}
	owners := a.owners()
	condition := v1.NodeCondition{Type: conditionType, Status: v1.ConditionFalse, Reason: "DevicesHealthy", Message: "no device is unhealthy"}
	if len(now) > 0 {
		condition.Status, condition.Reason, condition.Message = v1.ConditionTrue, conditionType, describe(now, owners)
	}
	a.cfg.SetCondition(condition)

	fresh, byPod := map[deviceKey]string{}, map[*v1.Pod]map[deviceKey]string{}
	for key, what := range now {
		if before[key] == what {
			continue
		}
		fresh[key] = what
		if pod := owners[key]; pod != nil {
			if byPod[pod] == nil {
				byPod[pod] = map[deviceKey]string{}
			}
			byPod[pod][key] = what
		}
	}
	if len(fresh) > 0 {
		a.cfg.RecordNode(v1.EventTypeWarning, conditionType, describe(fresh, owners))
	}
	for pod, own := range byPod {
		a.cfg.RecordPod(pod, lifecycle.Event{At: time.Now(), Type: v1.EventTypeWarning, Reason: conditionType, Message: describe(own, owners)})
	}
}

// AddHealth puts into a pod's status which devices its containers have, and how those are.
func (a *Allocator) AddHealth(pod *v1.Pod) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, statuses := range [][]v1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
		for i := range statuses {
			for _, g := range a.grantsOf(pod, statuses[i].Name) {
				statuses[i].AllocatedResourcesStatus = append(statuses[i].AllocatedResourcesStatus, a.healthOf(g))
			}
		}
	}
}

func (a *Allocator) healthOf(g grant) v1.ResourceStatus {
	status := v1.ResourceStatus{Name: g.Resource}
	for _, d := range g.Devices {
		health := v1.ResourceHealthStatusHealthy
		if o := a.offerOf(g.Resource); a.reported[deviceKey{g.Resource, d.ID}] != "" {
			health = v1.ResourceHealthStatusUnhealthy
		} else if o == nil || o.state != listed {
			health = v1.ResourceHealthStatusUnknown
		}
		status.Resources = append(status.Resources, v1.ResourceHealth{ResourceID: v1.ResourceID(d.ID), Health: health})
	}
	return status
}

func (inv *inventory) grantsOf(pod *v1.Pod, container string) []grant {
	if h := inv.holders[pod.UID]; h != nil {
		return slices.DeleteFunc(slices.Clone(h.grants), func(g grant) bool { return g.Container != container })
	}
	return nil
}
