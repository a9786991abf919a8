package runtime

import (
	"os"
	"path/filepath"
)

// chooseCgroupDriver changes the driver only while no pod has a sandbox, since the cgroups of each are at other paths.
func (r *Runtime) chooseCgroupDriver() (err error) {
	if !r.cgroups.Systemd {
		return nil
	}
	record := filepath.Join(r.cfg.RunDir, "cgroupfs")
	if sandboxes, _ := os.ReadDir(r.sandboxes()); len(sandboxes) == 0 && r.cfg.Cgroupfs {
		err = writeFile(record, "", 0o600)
	} else if len(sandboxes) == 0 {
		err = os.RemoveAll(record)
	}
	_, missing := os.Stat(record)
	if r.cgroups.Systemd = missing != nil; r.cgroups.Systemd == r.cfg.Cgroupfs {
		r.cfg.Logger.Info("the cgroup driver changes at the next boot, since pods are running")
	}
	return err
}

// CgroupDriver is "systemd" or "cgroupfs".
func (r *Runtime) CgroupDriver() string {
	if r.cgroups.Systemd {
		return "systemd"
	}
	return "cgroupfs"
}
