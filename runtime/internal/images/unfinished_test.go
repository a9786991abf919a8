package images

import (
	"testing"
	"time"

	"github.com/containerd/containerd/v2/core/leases"
)

func TestHowLongAnUnfinishedPullIsKept(t *testing.T) {
	now, named := time.Now(), []Use{{Image: "not a name"}, {Image: "shop"}}
	for _, c := range []struct {
		age    time.Duration
		byUser string
		wanted []Use
		want   bool
	}{
		{time.Hour, "", named, true},
		{time.Hour, "", []Use{{Image: "shop:2"}}, false},
		{time.Hour, "true", nil, true},
		{24 * time.Hour, "true", named, false},
	} {
		lease := leases.Lease{CreatedAt: now.Add(-c.age), Labels: map[string]string{pullImageLabel: "docker.io/library/shop:latest", pullByUserLabel: c.byUser}}
		if got := mayResume(lease, c.wanted, now); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
