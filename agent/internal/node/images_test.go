package node

import (
	"fmt"
	"testing"

	"podherd/runtime"
)

func TestImagesAreLargestFirstWithDigestsFirst(t *testing.T) {
	got := fmt.Sprint(Images([]runtime.Image{
		{Name: "host:5000/a:1", Digest: "sha256:1", Size: 1}, {Name: "host:5000/a:2", Digest: "sha256:1", Size: 1}, {Name: "host/b@sha256:2", Digest: "sha256:2", Size: 2},
	}))
	if want := "[{[host/b@sha256:2] 2} {[host:5000/a@sha256:1 host:5000/a:1 host:5000/a:2] 1}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
