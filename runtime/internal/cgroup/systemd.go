package cgroup

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

const (
	rootSlice         = rootName + ".slice"
	scopeDropIns      = rootName + "-.scope.d"
	sliceDropIns      = rootName + "-.slice.d"
	privilegedDropIns = privilegedPrefix + "-.scope.d"
	unitDir           = "/run/systemd/system"
	systemdTimeout    = time.Minute
)

// podSlice avoids dashes, each of which would be a level of nesting.
func podSlice(uid string) string {
	return rootName + "-pod" + strings.ReplaceAll(uid, "-", "_") + ".slice"
}

// startSlice starts a pod's slice and the one above it. A slice needs no unit file, so systemd
// silently starts one without limits if it missed the file, or had loaded the slice before.
func startSlice(ctx context.Context, name string) error {
	err := callSystemd(ctx, func(ctx context.Context, conn *systemd.Conn) error {
		if err := runJob(ctx, conn.StartUnitContext, name); err != nil {
			return err
		}
		for _, slice := range []string{name, rootSlice} {
			if current, err := hasItsFiles(ctx, conn, slice); err != nil {
				return err
			} else if !current {
				return conn.ReloadContext(ctx)
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("start %s: %w", name, err)
	}
	return nil
}

// hasItsFiles reports whether systemd has read a unit's files as they are now.
func hasItsFiles(ctx context.Context, conn *systemd.Conn, unit string) (bool, error) {
	file, err := conn.GetUnitPropertyContext(ctx, unit, "FragmentPath")
	if err != nil || file.Value.Value() == "" {
		return false, err
	}
	changed, err := conn.GetUnitPropertyContext(ctx, unit, "NeedDaemonReload")
	return err == nil && changed.Value.Value() == false, err
}

// sharedUnits returns the files that all pods share, by their paths in unitDir. Settings are in
// drop-ins, not properties, so that they reach running pods, and a systemd that is too old for one only warns.
func (d Driver) sharedUnits() map[string]string {
	podPIDs := "infinity"
	if d.Node.PodPIDs > 0 {
		podPIDs = strconv.FormatInt(d.Node.PodPIDs, 10)
	}
	const onlyThePodsLimit = "[Scope]\nTasksMax=infinity\n" // in place of systemd's DefaultTasksMax
	return map[string]string{
		rootSlice:                        d.sliceUnit(d.Node.AllPods),
		sliceDropIns + "/pids.conf":      "[Slice]\nTasksMax=" + podPIDs + "\n",
		scopeDropIns + "/pids.conf":      onlyThePodsLimit,
		privilegedDropIns + "/pids.conf": onlyThePodsLimit,
		// Without this, a daemon-reload sets the containers' memory.oom.group back to 0.
		scopeDropIns + "/oom.conf": "[Unit]\nCollectMode=inactive-or-failed\n[Scope]\nOOMPolicy=kill\n",
	}
}

// updateSharedUnits makes systemd apply the shared files to running pods, if they have changed.
func (d Driver) updateSharedUnits(ctx context.Context) error {
	units := d.sharedUnits()
	maps.DeleteFunc(units, func(name, text string) bool {
		old, _ := os.ReadFile(filepath.Join(unitDir, name)) // writeUnits reports an error
		return string(old) == text
	})
	if err := writeUnits(units); err != nil || len(units) == 0 {
		return err
	}
	return callSystemd(ctx, func(ctx context.Context, conn *systemd.Conn) error { return conn.ReloadContext(ctx) })
}

func removeDropIns() (err error) {
	for _, name := range []string{sliceDropIns, scopeDropIns, privilegedDropIns} {
		err = errors.Join(err, os.RemoveAll(filepath.Join(unitDir, name)))
	}
	return err
}

func writeUnits(units map[string]string) (err error) {
	for name, text := range units {
		err = errors.Join(err, writeUnit(filepath.Join(unitDir, name), text))
	}
	return err
}

// writeUnit is atomic, since pods that start together share files. It does not
// touch a file that has the text already, or systemd would ask for a reload.
func writeUnit(path, text string) error {
	old, err := os.ReadFile(path)
	publish := os.Rename
	if errors.Is(err, fs.ErrNotExist) {
		publish = os.Link // which keeps a file that another pod has written meanwhile
	} else if err != nil || string(old) == text {
		return err
	}
	temp := filepath.Join(filepath.Dir(path), "."+rootName+rand.Text())
	defer func() { _ = os.Remove(temp) }()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(temp, []byte(text), 0o644)); err != nil {
		return err
	}
	if err := publish(temp, path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	_ = os.Remove(temp)
	// systemd lists a folder again only if its time has changed, and the kernel's own stamp
	// stays the same for some milliseconds. A finer one saves startSlice a reload.
	return os.Chtimes(filepath.Dir(path), time.Time{}, time.Now())
}

// sliceUnit describes a slice that a shutdown leaves alone. With default
// dependencies, systemd would signal every container at once, before the agent
// could stop them in order. That takes a unit file: a transient slice gets those
// dependencies before its properties are read, and keeps them until a daemon-reload.
func (d Driver) sliceUnit(l Limits) string {
	text, memory := fmt.Sprintf("CPUWeight=%d\n", l.weight()), "MemoryMax"
	if !d.V2 {
		text, memory = fmt.Sprintf("CPUShares=%d\n", l.Shares), "MemoryLimit"
	}
	if l.Quota > 0 {
		const percent = Period / 100
		text += fmt.Sprintf("CPUQuota=%d%%\n", (l.Quota+percent-1)/percent) // older systemds take no fractions
	}
	if l.Memory > 0 {
		text += fmt.Sprintf("%s=%d\n", memory, l.Memory)
	}
	if l.PIDs > 0 {
		text += fmt.Sprintf("TasksMax=%d\n", l.PIDs)
	}
	return "[Unit]\nDescription=podherd pods\nDefaultDependencies=no\n[Slice]\n" + text
}

func stopSlice(ctx context.Context, name string) error {
	err := callSystemd(ctx, func(ctx context.Context, conn *systemd.Conn) error { return runJob(ctx, conn.StopUnitContext, name) })
	if dbusErr, ok := errors.AsType[dbus.Error](err); err == nil || ok && dbusErr.Name == "org.freedesktop.systemd1.NoSuchUnit" {
		err = os.RemoveAll(filepath.Join(unitDir, name))
	}
	if err != nil {
		return fmt.Errorf("stop %s: %w", name, err)
	}
	return nil
}

func runJob(ctx context.Context, queue func(context.Context, string, string, chan<- string) (int, error), unit string) error {
	done := make(chan string, 1)
	if _, err := queue(ctx, unit, "replace", done); err != nil {
		return err
	}
	select {
	case result := <-done:
		if result != "done" {
			return fmt.Errorf("systemd's job ended as %q", result)
		}
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// callSystemd dials each time, so that an idle agent gets no signals from systemd and
// a re-exec of it breaks nothing.
func callSystemd(ctx context.Context, call func(context.Context, *systemd.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
	defer cancel()
	conn, err := systemd.NewWithContext(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return call(ctx, conn)
}
