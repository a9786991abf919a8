//go:build root && cluster

package cluster

import (
	"maps"
	"regexp"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"podherd/test/internal/cluster"
	"podherd/test/internal/node"
)

func TestMain(m *testing.M) { node.Main(m) }

type stories map[string]func(*cluster.Cluster)

func (s stories) add(name string, story func(*cluster.Cluster)) {
	if s[name] != nil {
		panic("two stories are named " + name)
	}
	s[name] = story
}

var sharedStories, aloneStories = stories{}, stories{}

// share makes a story a case of TestShared, on a joined node. Call it from init.
// Cases run together, each in a namespace of its own, and leave the daemons and the Node as they are.
func share(name string, story func(*cluster.Cluster)) { sharedStories.add(name, story) }

// alone makes a story a case of TestAlone. Call it from init. Cases take turns on one control plane,
// and may disturb anything. Each gets a new node on which only containerd runs, so most begin with Join.
func alone(name string, story func(*cluster.Cluster)) { aloneStories.add(name, story) }

func TestShared(t *testing.T) {
	cluster.RunUnjoined(t, func(c *cluster.Cluster) {
		c.AddImages(c.Server())
		c.Join()
		for name, story := range sharedStories {
			c.Case(name, story)
		}
	})
}

func TestAlone(t *testing.T) {
	cluster.RunBare(t, func(c *cluster.Cluster) {
		for _, name := range slices.Sorted(maps.Keys(aloneStories)) {
			c.Turn(name, aloneStories[name])
		}
	})
}

func wantEqual[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// wantMatch wants each of the regular expressions to match. ^ and $ match at each line.
func wantMatch(t testing.TB, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			t.Fatalf("nothing matches %q in:\n%s", pattern, text)
		}
	}
}
