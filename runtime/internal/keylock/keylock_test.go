package keylock

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyCallsWithOneKeyWaitForEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var locks Locks
		var all sync.WaitGroup
		began := time.Now()
		for _, c := range []struct {
			key           string
			timeout, ends time.Duration
			want          error
		}{
			{"a", time.Hour, time.Minute, nil},
			{"a", time.Second, time.Second, context.DeadlineExceeded},
			{"a", time.Hour, 2 * time.Minute, nil},
			{"b", time.Hour, time.Minute, nil},
		} {
			all.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), c.timeout)
				defer cancel()
				err := locks.Do(ctx, c.key, func() error { time.Sleep(time.Minute); return nil })
				if !errors.Is(err, c.want) || time.Since(began) != c.ends {
					t.Errorf("%+v: got %v after %v", c, err, time.Since(began))
				}
			})
			synctest.Wait()
		}
		all.Wait()
	})
}
