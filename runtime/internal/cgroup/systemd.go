package cgroup

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

const (
	rootSlice      = rootName + ".slice"
	scopeDropIns   = rootName + "-.scope.d"
	unitDir        = "/run/systemd/system"
	systemdTimeout = time.Minute
)

// podSlice avoids dashes, each of which would be a level of nesting.
func podSlice(uid string) string {
	return rootName + "-pod" + strings.ReplaceAll(uid, "-", "_") + ".slice"
}

// startSlice makes a slice that a shutdown leaves alone. With default
// dependencies, systemd would signal every container at once, before the agent
// could stop them in order. That takes a unit file: a transient slice gets those
// dependencies before its properties are read, and keeps them until a daemon-reload.
func startSlice(ctx context.Context, name, settings string) error {
	err := writeUnit(filepath.Join(unitDir, name), "[Unit]\nDescription=podherd pods\nDefaultDependencies=no\n[Slice]\n"+settings)
	if err == nil {
		err = runJob(ctx, (*systemd.Conn).StartUnitContext, name)
	}
	if err != nil {
		return fmt.Errorf("start %s: %w", name, err)
	}
	return nil
}

// keepOOMGroup keeps a daemon-reload from setting the containers' memory.oom.group back to 0.
// It is a drop-in, not a property, because a systemd that is too old for it then only warns.
func keepOOMGroup() error {
	return writeUnit(filepath.Join(unitDir, scopeDropIns, "oom.conf"), "[Unit]\nCollectMode=inactive-or-failed\n[Scope]\nOOMPolicy=kill\n")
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
	if err := publish(temp, path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// sliceSettings writes limits as the lines of a [Slice] section.
func (d Driver) sliceSettings(l Limits) string {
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
	return text
}

func stopSlice(ctx context.Context, name string) error {
	err := runJob(ctx, (*systemd.Conn).StopUnitContext, name)
	if dbusErr, ok := errors.AsType[dbus.Error](err); err == nil || ok && dbusErr.Name == "org.freedesktop.systemd1.NoSuchUnit" {
		err = os.RemoveAll(filepath.Join(unitDir, name))
	}
	if err != nil {
		return fmt.Errorf("stop %s: %w", name, err)
	}
	return nil
}

// runJob dials each time, so that an idle agent gets no signals from systemd and
// a re-exec of it breaks nothing.
func runJob(ctx context.Context, queue func(*systemd.Conn, context.Context, string, string, chan<- string) (int, error), unit string) error {
	ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
	defer cancel()
	conn, err := systemd.NewWithContext(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	done := make(chan string, 1)
	if _, err := queue(conn, ctx, unit, "replace", done); err != nil {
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
