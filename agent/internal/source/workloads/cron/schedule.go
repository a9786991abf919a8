// Package cron turns a CronJob's schedule into instants, each once,
// whatever daylight saving does to the wall clock. Nothing here blocks but
// [Parse], which may read the time zone database.
package cron

import (
	"errors"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // for a machine without a database of its own

	"github.com/robfig/cron/v3"
)

// Schedule is a set of scheduled times, called slots.
type Schedule struct {
	every time.Duration // for "@every", which has no spec
	spec  *cron.SpecSchedule
	zone  *time.Location
	// byWallClock is set if the schedule names its hours. Such a slot is a
	// wall-clock time, which may come twice in a night, or not at all.
	byWallClock bool
}

// Zone returns the named time zone, or the machine's for nil.
func Zone(name *string) (*time.Location, error) {
	if name == nil {
		return time.Local, nil
	}
	zone, err := time.LoadLocation(*name)
	if err != nil || *name == "" || *name == "Local" {
		return nil, fmt.Errorf("%q is not a known time zone, such as Europe/Paris", *name)
	}
	return zone, nil
}

// Parse reads five cron fields, or a word such as "@daily".
func Parse(text string, zone *time.Location) (Schedule, error) {
	if strings.Contains(text, "TZ") {
		return Schedule{}, errors.New("a time zone belongs in the timeZone field")
	}
	parsed, err := cron.ParseStandard(text)
	if err != nil {
		return Schedule{}, err
	}
	if delay, ok := parsed.(cron.ConstantDelaySchedule); ok {
		return Schedule{every: delay.Delay}, nil
	}
	spec, _ := parsed.(*cron.SpecSchedule)
	const allHours = 1<<24 - 1
	s := Schedule{spec: spec, zone: zone, byWallClock: spec.Hour&allHours != allHours}
	if spec.Location = zone; s.byWallClock {
		spec.Location = time.UTC
	}
	return s, nil
}

// Next returns the first slot after t, or the zero time if there is none.
func (s Schedule) Next(t time.Time) time.Time {
	switch {
	case s.spec == nil:
		return t.Truncate(time.Second).Add(s.every)
	case !s.byWallClock:
		return s.spec.Next(t)
	}
	// A time that daylight saving skips falls later than it reads, so the search begins early.
	const longestShift = 3 * time.Hour
	for wallTime := s.spec.Next(s.wallTime(t).Add(-longestShift)); !wallTime.IsZero(); wallTime = s.spec.Next(wallTime) {
		if slot := s.instant(wallTime); slot.After(t) {
			return slot
		}
	}
	return time.Time{}
}

// wallTime returns what the wall clock shows at t, as if that were UTC.
func (s Schedule) wallTime(t time.Time) time.Time {
	_, offset := t.In(s.zone).Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}

// instant is the reverse of wallTime. A time that daylight saving skips becomes the moment of the jump.
func (s Schedule) instant(wallTime time.Time) time.Time {
	t := time.Date(wallTime.Year(), wallTime.Month(), wallTime.Day(), wallTime.Hour(), wallTime.Minute(), 0, 0, s.zone)
	start, end := t.ZoneBounds()
	switch actual := s.wallTime(t); {
	case actual.Before(wallTime):
		return end
	case actual.After(wallTime):
		return start
	}
	return t
}

// Latest returns the last slot that is after since and not after now, or the zero time.
func (s Schedule) Latest(since, now time.Time) (latest time.Time) {
	if s.spec == nil {
		if since = since.Truncate(time.Second); now.Sub(since) >= s.every {
			latest = since.Add(now.Sub(since).Truncate(s.every))
		}
		return latest
	}
	// Looking back in growing steps keeps a gap of years from costing a step for each minute.
	const day = 24 * time.Hour
	for _, back := range []time.Duration{time.Hour, day, 32 * day, 366 * day, 8 * 366 * day} {
		from := now.Add(-back)
		if since.After(from) {
			from = since
		}
		for slot := s.Next(from); !slot.IsZero() && !slot.After(now); slot = s.Next(slot) {
			latest = slot
		}
		if !latest.IsZero() || from.Equal(since) {
			break
		}
	}
	return latest
}
