package cron

import (
	"strings"
	"testing"
	"time"
)

func TestDaylightSaving(t *testing.T) {
	for _, test := range []struct{ zone, schedule, from, want string }{
		{"America/New_York", "30 1 * * *", "2030-11-02T12:00:00Z", "03 01:30, 04 01:30"},
		{"Europe/Berlin", "30 2 * * *", "2030-10-26T12:00:00Z", "27 02:30, 28 02:30"},
		{"America/New_York", "30 2 * * *", "2030-03-09T12:00:00Z", "10 03:00, 11 02:30"},
		{"Europe/Berlin", "0,30 2,3 * * *", "2030-03-30T12:00:00Z", "31 03:00, 31 03:30, 01 02:00"},
		{"America/New_York", "0 * * * *", "2030-11-03T04:30:00Z", "03 01:00, 03 01:00, 03 02:00"},
	} {
		zone, err := Zone(&test.zone)
		if err != nil {
			t.Fatal(err)
		}
		s, err := Parse(test.schedule, zone)
		at, _ := time.Parse(time.RFC3339, test.from)
		var got []string
		for range strings.Split(test.want, ",") {
			if at = s.Next(at); err == nil && s.Latest(time.Unix(0, 0), at.Add(time.Minute)).Equal(at) {
				got = append(got, at.In(zone).Format("02 15:04"))
			}
		}
		if strings.Join(got, ", ") != test.want {
			t.Errorf("%q in %s: got %q, want %s", test.schedule, test.zone, got, test.want)
		}
	}
}

func TestBadSchedules(t *testing.T) {
	for _, text := range []string{"", "* * * *", "61 * * * *", "TZ=UTC", "CRON_TZ=UTC 0 * * * *", "@sometimes"} {
		if _, err := Parse(text, time.UTC); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
