package devices

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"tags.cncf.io/container-device-interface/pkg/cdi"

	"podherd/agent/internal/desired"
	"podherd/internal/cdispec"
)

// settleTime lets a spec be written whole, and a plugin that writes one register.
const settleTime = 500 * time.Millisecond

// followSpecs offers the devices of the CDI specs until ctx ends.
func (a *Allocator) followSpecs(ctx context.Context) {
	for reported := ""; ; {
		pause := settleTime
		if err := a.readSpecsAndWait(ctx); err != nil {
			if pause = retryPeriod; err.Error() != reported {
				reported = err.Error()
				a.cfg.Logger.Warn("cannot watch the CDI specs, so they are polled", "reason", err)
			}
		}
		if !sleep(ctx, pause) {
			return
		}
	}
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// readSpecsAndWait watches each path before it looks at it, and reads the specs even if it cannot watch.
func (a *Allocator) readSpecsAndWait(ctx context.Context) error {
	w, err := newPathWatch()
	if err == nil {
		defer w.close()
	}
	watched := func(path string) bool {
		if err == nil {
			err = w.add(path)
		}
		return exists(path)
	}
	for _, dir := range a.cfg.SpecDirs {
		watched(dir)
	}
	a.setSpecs(offersIn(cdispec.Read(a.cfg.SpecDirs), watched))
	if a.specs.hasBegun(); err == nil {
		w.wait(ctx)
	}
	return err
}

func (a *Allocator) setSpecs(offers map[v1.ResourceName]*offer, broken []string) {
	a.change(func() {
		for _, why := range broken {
			if !slices.Contains(a.brokenSpecs, why) {
				a.cfg.RecordNode(v1.EventTypeWarning, "BadCDISpec", why)
			}
		}
		a.fromSpecs, a.brokenSpecs, a.specsRead = offers, broken, true
	})
}

// offersIn makes a resource of each kind. present says whether a device file exists.
func offersIn(cache *cdi.Cache, present func(path string) bool) (offers map[v1.ResourceName]*offer, broken []string) {
	for path, errs := range cache.GetErrors() {
		broken = append(broken, fmt.Sprintf("the CDI spec %s cannot be used: %s", path, strings.Join(strings.Fields(errors.Join(errs...).Error()), " ")))
	}
	byKind := map[v1.ResourceName][]*cdi.Device{}
	for _, name := range cache.ListDevices() {
		d := cache.GetDevice(name)
		kind := v1.ResourceName(d.GetSpec().Kind)
		byKind[kind] = append(byKind[kind], d)
	}
	offers = map[v1.ResourceName]*offer{}
	for kind, entries := range byKind {
		if desired.Extended(kind) {
			offers[kind] = listing(distinctDevices(entries, present), nil)
		} else {
			broken = append(broken, fmt.Sprintf("the CDI spec %s offers nothing: %s is no name for a resource", entries[0].GetSpec().GetPath(), kind))
		}
	}
	slices.Sort(broken)
	return offers, broken
}

// partsOf is what makes an entry the device that it is: its device files or, without any, all that it does.
func partsOf(entry *cdi.Device) sets.Set[string] {
	parts := sets.New[string]()
	for _, node := range entry.ContainerEdits.DeviceNodes {
		parts.Insert(node.Path + " " + cmp.Or(node.HostPath, node.Path))
	}
	if parts.Len() == 0 {
		edits, _ := json.Marshal(entry.ContainerEdits) // strings and numbers cannot fail
		parts.Insert(string(edits))
	}
	return parts
}

// distinctDevices counts once a device that has several names, such as an index and a UUID. It leaves
// out an entry that only joins others, as "all" does by custom.
func distinctDevices(entries []*cdi.Device, present func(string) bool) (devices []device) {
	if len(entries) > 1 {
		entries = slices.DeleteFunc(entries, func(entry *cdi.Device) bool { return entry.Name == "all" })
	}
	parts, index := map[*cdi.Device]sets.Set[string]{}, map[string]int{}
	for _, entry := range entries {
		parts[entry] = partsOf(entry)
	}
	for _, entry := range entries {
		own, ofOthers := parts[entry], sets.New[string]()
		for _, other := range parts {
			if other.Len() < own.Len() && own.IsSuperset(other) {
				maps.Copy(ofOthers, other)
			}
		}
		if ofOthers.Equal(own) {
			continue
		}
		// As an alias, this keeps a device its pod's when the spec renames it.
		sum := fmt.Sprintf("sum:%.8x", sha256.Sum256([]byte(strings.Join(sets.List(own), "\n"))))
		if _, known := index[sum]; !known {
			index[sum], devices = len(devices), append(devices, device{Aliases: []string{sum}, healthy: hasItsFiles(entry, present)})
		}
		d := &devices[index[sum]]
		if d.Aliases = append(d.Aliases, entry.Name); len(entry.Name) > len(d.ID) { // a UUID outlasts an index
			d.ID = entry.Name
		}
	}
	return devices
}

// hasItsFiles passes over a file that the spec describes in full, which need not be on the machine.
func hasItsFiles(entry *cdi.Device, present func(string) bool) bool {
	for _, node := range slices.Concat(entry.GetSpec().ContainerEdits.DeviceNodes, entry.ContainerEdits.DeviceNodes) {
		if described := node.Type == "p" || node.Type != "" && node.Major != 0; !described && !present(cmp.Or(node.HostPath, node.Path)) {
			return false
		}
	}
	return true
}
