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

// startSlices makes slices that a shutdown leaves alone. With default
// dependencies, systemd would signal every container at once, before the agent
// could stop them in order.
func startSlices(ctx context.Context, names ...string) error {
	properties := []systemd.Property{
		systemd.PropDescription("podherd pods"),
		{Name: "DefaultDependencies", Value: dbus.MakeVariant(false)},
	}
	for _, name := range names {
		err := runJob(ctx, "org.freedesktop.systemd1.UnitExists", func(ctx context.Context, conn *systemd.Conn, done chan<- string) (int, error) {
			return conn.StartTransientUnitContext(ctx, name, "replace", properties, done)
		})
		if err != nil {
			return fmt.Errorf("start %s: %w", name, err)
		}
	}
	return nil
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
