package startqueue

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

type job struct {
	name          string
	priority      Priority
	takes, giveUp time.Duration
}

// play queues the jobs in order, and says when each got in or gave up.
func play(q *Queue, jobs ...job) (results []string) {
	began := time.Now()
	var mu sync.Mutex
	var all sync.WaitGroup
	for _, j := range jobs {
		all.Go(func() {
			ctx := context.Background()
			if j.giveUp > 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, j.giveUp)
				defer cancel()
			}
			leave, err := q.Enter(ctx, j.priority)
			mu.Lock()
			results = append(results, fmt.Sprint(j.name, " ", err == nil, " ", time.Since(began)))
			mu.Unlock()
			if err == nil {
				time.Sleep(j.takes)
				leave()
			}
		})
		synctest.Wait()
	}
	all.Wait()
	return results
}

func TestQueue(t *testing.T) {
	const second = time.Second
	for name, story := range map[string]struct {
		slots int
		jobs  []job
		want  []string
	}{
		"containers overtake sandboxes, and each priority keeps its order": {1,
			[]job{{"a", Sandboxes, second, 0}, {"b", Sandboxes, second, 0}, {"c", Containers, second, 0}, {"d", Sandboxes, second, 0}, {"e", Containers, second, 0}},
			[]string{"a true 0s", "c true 1s", "e true 2s", "b true 3s", "d true 4s"}},
		"slots are used together": {2,
			[]job{{"a", Sandboxes, 2 * second, 0}, {"b", Sandboxes, second, 0}, {"c", Sandboxes, second, 0}},
			[]string{"a true 0s", "b true 0s", "c true 1s"}},
		"work that hangs loses its slot, and only once": {1,
			[]job{{"hung", Containers, 2500 * time.Millisecond, 0}, {"b", Containers, second, 0}, {"c", Containers, second, 0}},
			[]string{"hung true 0s", "b true 2s", "c true 3s"}},
		"one who gives up takes no slot": {1,
			[]job{{"a", Containers, second, 0}, {"b", Containers, second, second / 2}, {"c", Containers, second, 0}},
			[]string{"a true 0s", "b false 500ms", "c true 1s"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				if got := play(New(story.slots), story.jobs...); !slices.Equal(got, story.want) {
					t.Errorf("got %q, want %q", got, story.want)
				}
			})
		})
	}
}
