package serviceset

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func service(n int, ip string) *v1.Service {
	return &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: fmt.Sprintf("s%04d", n)}, Spec: v1.ServiceSpec{ClusterIP: ip}}
}

func TestOnlyChangesAreWritten(t *testing.T) {
	dir, logger := t.TempDir(), slog.New(slog.DiscardHandler)
	synctest.Test(t, func(t *testing.T) {
		s := In(dir, logger)
		ctx, end := context.WithCancel(t.Context())
		go s.Run(ctx)
		var seen [shards]os.FileInfo
		wantWrites := func(what string, want int) {
			t.Helper()
			time.Sleep(time.Second)
			synctest.Wait()
			got := 0
			for i, before := range seen {
				if seen[i], _ = os.Stat(s.path(i)); !os.SameFile(before, seen[i]) {
					got++
				}
			}
			if got != want {
				t.Errorf("%s: %d files were written, want %d", what, got, want)
			}
		}
		var all []*v1.Service
		for n := range 2000 {
			all = append(all, service(n, "10.96.0.2"))
		}
		s.Replace(all)
		wantWrites("the first list", shards)
		if len(s.pending) > 0 {
			t.Error("Services stay in memory")
		}
		s.Replace(all)
		relabelled := service(1, "10.96.0.2")
		relabelled.Labels = map[string]string{"new": "label"}
		s.Change(relabelled, false, true)
		wantWrites("the same list, and a new label", 0)
		for n := range slowBurst {
			s.Change(service(n, "10.96.0.3"), false, false)
			wantWrites("a change", 1)
		}
		s.Change(service(0, ""), true, false)
		wantWrites("one change too many", 0)
		if now, err := s.All(); len(now) != 1999 || err != nil {
			t.Errorf("got %d Services and %v", len(now), err)
		}
		time.Sleep(slowPeriod)
		wantWrites("a wait", 1)
		s.Change(service(1, "10.96.0.4"), false, true)
		wantWrites("an urgent change", 1)
		s.Change(service(2, "10.96.0.5"), false, false)
		end()
		wantWrites("the end", 1)

		saved, err := In(dir, logger).All()
		if err != nil || len(saved) != 1999 || saved[0].Spec.ClusterIP != "10.96.0.4" || saved[1].Spec.ClusterIP != "10.96.0.5" {
			t.Fatalf("got %d Services and %v", len(saved), err)
		}
		if err := os.WriteFile(s.path(0), []byte("{"), 0o600); err != nil {
			t.Fatal(err)
		}
		if rest, err := In(dir, logger).All(); err == nil || len(rest) < 1800 {
			t.Errorf("beside a damaged file: got %d Services and %v", len(rest), err)
		}
	})
}
