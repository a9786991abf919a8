package deadline

import (
	"errors"
	"io/fs"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestHungCallTakesOneGoroutineHoweverOftenItIsTried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var begun atomic.Int32
		answer := make(chan struct{})
		stat := func() (int32, error) {
			n := begun.Add(1)
			<-answer
			return n, fs.ErrNotExist
		}
		for range 10 {
			if _, err := Call("dead", time.Second, stat); !errors.Is(err, ErrExceeded) {
				t.Errorf("got %v", err)
			}
		}
		if got, err := Call("alive", time.Second, func() (string, error) { return "here", nil }); got != "here" || err != nil {
			t.Errorf("another key gave %q, %v", got, err)
		}
		time.AfterFunc(time.Second, func() { close(answer) })
		if got, err := Call("dead", time.Minute, stat); got != 2 || !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("once it answers, call %d gave %v; want the second call's own result", got, err)
		}
	})
}

func TestCallThatNeverReturnsIsRetriedLessAndLessOften(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var begun atomic.Int32
		for range 24 * 60 {
			_, _ = Call("gone", time.Minute, func() (int32, error) {
				n := begun.Add(1)
				<-t.Context().Done()
				return n, nil
			})
		}
		if got := begun.Load(); got != 11 { // after 0, 1, 3, 7 ... 1023 minutes
			t.Errorf("%d calls in a day", got)
		}
	})
}
