package cgroup

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

const (
	topSlice        = top + ".slice"
	systemdPatience = time.Minute
)

// podSlice avoids dashes, each of which would be a level of nesting.
func podSlice(uid string) string {
	return top + "-pod" + strings.ReplaceAll(uid, "-", "_") + ".slice"
}

// startSlice makes a slice that a shutdown leaves alone. With default
// dependencies, systemd would signal every container at once, before the agent
// could stop them in order.
func startSlice(ctx context.Context, name string, properties ...systemd.Property) error {
	properties = append(properties, systemd.PropDescription("podherd pods"), systemd.Property{Name: "DefaultDependencies", Value: dbus.MakeVariant(false)})
	err := runJob(ctx, "org.freedesktop.systemd1.UnitExists", func(ctx context.Context, conn *systemd.Conn, done chan<- string) (int, error) {
		return conn.StartTransientUnitContext(ctx, name, "replace", properties, done)
	})
	if err != nil {
		return fmt.Errorf("start %s: %w", name, err)
	}
	return nil
}

func (d Driver) properties(l Limits) (all []systemd.Property) {
	set := func(name string, value uint64) {
		all = append(all, systemd.Property{Name: name, Value: dbus.MakeVariant(value)})
	}
	memory := "MemoryMax"
	if d.V2 {
		set("CPUWeight", l.weight())
	} else {
		set("CPUShares", l.Shares)
		memory = "MemoryLimit"
	}
	if l.Quota > 0 {
		const step = 10_000 // systemd keeps whole percents, and would round down
		set("CPUQuotaPerSecUSec", uint64(l.Quota*(1_000_000/Period)+step-1)/step*step)
	}
	if l.Memory > 0 {
		set(memory, uint64(l.Memory))
	}
	return all
}

func stopSlice(ctx context.Context, name string) error {
	err := runJob(ctx, "org.freedesktop.systemd1.NoSuchUnit", func(ctx context.Context, conn *systemd.Conn, done chan<- string) (int, error) {
		return conn.StopUnitContext(ctx, name, "replace", done)
	})
	if err != nil {
		return fmt.Errorf("stop %s: %w", name, err)
	}
	return nil
}

// runJob counts the error named needless as success. It dials each time, so
// that an idle agent hears nothing from systemd and a re-exec of it breaks nothing.
func runJob(ctx context.Context, needless string, queue func(context.Context, *systemd.Conn, chan<- string) (int, error)) error {
	ctx, cancel := context.WithTimeout(ctx, systemdPatience)
	defer cancel()
	conn, err := systemd.NewWithContext(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	done := make(chan string, 1)
	if _, err := queue(ctx, conn, done); err != nil {
		if refusal, ok := errors.AsType[dbus.Error](err); ok && refusal.Name == needless {
			return nil
		}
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
