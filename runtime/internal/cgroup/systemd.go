package cgroup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

const (
	topSlice        = top + ".slice"
	scopeDropIns    = top + "-.scope.d"
	unitDir         = "/run/systemd/system"
	systemdPatience = time.Minute
)

// podSlice avoids dashes, each of which would be a level of nesting.
func podSlice(uid string) string {
	return top + "-pod" + strings.ReplaceAll(uid, "-", "_") + ".slice"
}

// startSlice makes a slice that a shutdown leaves alone. With default
// dependencies, systemd would signal every container at once, before the agent
// could stop them in order. That takes a unit file: a transient slice gets those
// dependencies before its properties are read, and keeps them until a daemon-reload.
func startSlice(ctx context.Context, name, settings string) error {
	err := writeUnit(name, "[Unit]\nDescription=podherd pods\nDefaultDependencies=no\n[Slice]\n"+settings)
	if err == nil {
		err = runJob(ctx, func(ctx context.Context, conn *systemd.Conn, done chan<- string) (int, error) {
			return conn.StartUnitContext(ctx, name, "replace", done)
		})
	}
	if err != nil {
		return fmt.Errorf("start %s: %w", name, err)
	}
	return nil
}

// keepOOMGroup keeps a daemon-reload from setting the containers' memory.oom.group back to 0.
// It is a drop-in, not a property, because a systemd that is too old for it then only warns.
func keepOOMGroup() error {
	return writeUnit(filepath.Join(scopeDropIns, "oom.conf"), "[Unit]\nCollectMode=inactive-or-failed\n[Scope]\nOOMPolicy=kill\n")
}

// unitFiles keeps one pod's start from finding the top slice's file half written by another's.
var unitFiles sync.Mutex

// writeUnit leaves a file that is right alone, since systemd would ask for a reload.
func writeUnit(name, text string) error {
	unitFiles.Lock()
	defer unitFiles.Unlock()
	path := filepath.Join(unitDir, name)
	if old, _ := os.ReadFile(path); string(old) == text {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(text), 0o644)
}

// settings spells limits as the lines of a [Slice] section.
func (d Driver) settings(l Limits) string {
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
	err := runJob(ctx, func(ctx context.Context, conn *systemd.Conn, done chan<- string) (int, error) {
		return conn.StopUnitContext(ctx, name, "replace", done)
	})
	if refusal, ok := errors.AsType[dbus.Error](err); err == nil || ok && refusal.Name == "org.freedesktop.systemd1.NoSuchUnit" {
		err = os.RemoveAll(filepath.Join(unitDir, name))
	}
	if err != nil {
		return fmt.Errorf("stop %s: %w", name, err)
	}
	return nil
}

// runJob dials each time, so that an idle agent hears nothing from systemd and
// a re-exec of it breaks nothing.
func runJob(ctx context.Context, queue func(context.Context, *systemd.Conn, chan<- string) (int, error)) error {
	ctx, cancel := context.WithTimeout(ctx, systemdPatience)
	defer cancel()
	conn, err := systemd.NewWithContext(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	done := make(chan string, 1)
	if _, err := queue(ctx, conn, done); err != nil {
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
