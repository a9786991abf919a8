package task

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func TestSilenceCountsOnlyWhileAShimIsNotBusy(t *testing.T) {
	for busyFor, want := range map[time.Duration]time.Duration{0: 2 * time.Second, 20 * time.Second: 22 * time.Second, time.Hour: maxBusy + 2*time.Second} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			ctx, cancel := withPatience(t.Context(), 2*time.Second, func() bool { return time.Since(began) <= busyFor })
			defer cancel()
			if <-ctx.Done(); time.Since(began) != want || !errors.Is(context.Cause(ctx), errSilent) {
				t.Errorf("busy for %v: %v after %v", busyFor, context.Cause(ctx), time.Since(began))
			}
		})
	}
}

func TestPodsTakeTurnsToJoinAShim(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var table shimTable
		shareOne(t, &table, "first")
		turns := make(chan string, 10)
		for i := range cap(turns) {
			id, _ := placePod(t, &table, Sharing{PodsPerShim: 16}, fmt.Sprint(i))
			go func() {
				if table.awaitTurn(t.Context(), id) {
					turns <- id
				}
			}()
		}
		for range 3 {
			if synctest.Wait(); len(turns) != maxJoining {
				t.Fatalf("%d join at once", len(turns))
			}
			hold(&table, <-turns)
		}
	})
}
