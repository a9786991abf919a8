// Package cdispec reads the machine's Container Device Interface specs. [Read] blocks on the disk.
package cdispec

import (
	"errors"
	"slices"

	"tags.cncf.io/container-device-interface/pkg/cdi"
	specs "tags.cncf.io/container-device-interface/specs-go"
)

// Dirs hold the specs. For one device, the later wins.
var Dirs = []string{cdi.DefaultStaticDir, cdi.DefaultDynamicDir}

// Read returns the specs as they are now. It leaves out a broken one, which the result's GetErrors names.
func Read(dirs []string) *cdi.Cache {
	cdi.SetSpecValidator(noEmptyEntries{})
	cache, _ := cdi.NewCache(cdi.WithAutoRefresh(false), cdi.WithSpecDirs(dirs...)) // it never fails
	return cache
}

// noEmptyEntries refuses what the library would panic on.
type noEmptyEntries struct{}

func (noEmptyEntries) Validate(spec *specs.Spec) error {
	hasEmpty := func(d specs.Device) bool {
		e := d.ContainerEdits
		return slices.Contains(e.DeviceNodes, nil) || slices.Contains(e.Mounts, nil) || slices.Contains(e.Hooks, nil) || slices.Contains(e.NetDevices, nil)
	}
	if hasEmpty(specs.Device{ContainerEdits: spec.ContainerEdits}) || slices.ContainsFunc(spec.Devices, hasEmpty) {
		return errors.New("a list in containerEdits has an empty entry")
	}
	return nil
}
