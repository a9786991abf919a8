package mounttable

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/moby/sys/mountinfo"
)

func TestReuse(t *testing.T) {
	for name, story := range map[string]struct {
		mounts   int
		failure  error
		after    time.Duration
		readings int
	}{
		"a short table is always read":        {mounts: 99, readings: 2},
		"a long one is used again":            {mounts: 200, after: 799 * time.Millisecond, readings: 1},
		"for a time that follows its length":  {mounts: 200, after: 801 * time.Millisecond, readings: 2},
		"but for no more than a second":       {mounts: 5000, after: 1001 * time.Millisecond, readings: 2},
		"a reading that failed is never kept": {mounts: 200, failure: errors.New("cut short"), readings: 2},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var readings int
				c := cache{read: func() ([]*mountinfo.Info, error) {
					readings++
					return make([]*mountinfo.Info, story.mounts), story.failure
				}}
				_, _ = c.recent()
				time.Sleep(story.after)
				if table, err := c.recent(); len(table) != story.mounts || !errors.Is(err, story.failure) || readings != story.readings {
					t.Errorf("got %d mounts and %v in %d readings, want %+v", len(table), err, readings, story)
				}
			})
		})
	}
}
