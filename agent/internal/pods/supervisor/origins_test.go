package supervisor_test

import (
	"testing"
	"testing/synctest"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/defaults"
	"podherd/lifecycle"
)

// twoSources has web running from files, and db from a second source.
func twoSources(t *testing.T, tell func(n *node, files, memory source)) {
	story(t, func(n *node) {
		files, memory := source{n, desired.Files}, source{n, "memory"}
		files.want(pod("web", "1", 0))
		memory.want(pod("db", "1", 0))
		n.locked(func() { n.trace = nil })
		tell(n, files, memory)
	})
}

func TestOneOriginNeverRemovesAnothersPods(t *testing.T) {
	twoSources(t, func(n *node, files, memory source) {
		files.want()
		n.wantTrace("0s signal web:1", "4s gone web:1")
		files.want(pod("web", "2", 0))
		memory.want()
		n.wantTrace("5m0s start web:2", "5m0s signal db:1", "5m4s gone db:1")
	})
}

func TestOriginSurvivesARestart(t *testing.T) {
	twoSources(t, func(n *node, files, memory source) {
		n.restart()
		files.want() // and the other source has not spoken
		n.wantTrace("0s signal web:1", "4s gone web:1")
		n.restart()
		files.want()
		memory.want()
		n.wantTrace("5m0s signal db:1", "5m4s gone db:1")
	})
}

func TestIncompleteSetRemovesNothing(t *testing.T) {
	for name, before := range map[string]func(*node){"at once": func(*node) {}, "after a restart": (*node).restart} {
		t.Run(name, func(t *testing.T) {
			twoSources(t, func(n *node, _, memory source) {
				before(n)
				memory.wantAtLeast()
				memory.wantAtLeast(pod("db", "2", 0), pod("cache", "1", 0))
				n.wantTrace("0s start cache:1")
				memory.want(pod("db", "2", 0))
				n.wantTrace("5m0s signal db:1", "5m0s signal cache:1", "5m4s gone db:1", "5m4s gone cache:1", "5m4s start db:2")
			})
		})
	}
}

func TestIncompleteSetUpdatesLabels(t *testing.T) {
	twoSources(t, func(n *node, _, memory source) {
		db := pod("db", "1", 0)
		db.Labels = map[string]string{"tier": "back"}
		memory.wantAtLeast(db)
		if labels := n.status("db").Labels; labels["tier"] != "back" {
			t.Errorf("the labels are %v", labels)
		}
	})
}

func TestPodOfASilentSourceIsStillManaged(t *testing.T) {
	twoSources(t, func(n *node, files, _ source) {
		n.restart()
		files.want(pod("web", "1", 0))
		n.drain()
		n.wantTrace("0s signal web:1", "10s signal db:1", "13s drained: <nil>")
	})
}

func TestNameStaysWithItsOriginUntilThatGivesItUp(t *testing.T) {
	twoSources(t, func(n *node, files, memory source) {
		files.want(pod("web", "1", 0), pod("db", "other", 0))
		n.wantTrace("0s db: The pod of files:1 cannot be made: that of memory:1 has its name")
		memory.want(pod("db", "2", 0))
		n.wantTrace("5m0s signal db:1", "5m4s gone db:1", "5m4s start db:2")
		memory.want()
		n.wantTrace("10m0s signal db:2", "10m4s gone db:2", "10m4s start db:other")
	})
}

func TestPodWithItsSourcesUIDIsMadeOnce(t *testing.T) {
	story(t, func(n *node) {
		memory, db := source{n, "memory"}, pod("db", "1", 0)
		db.UID = "chosen"
		memory.want(db)
		if _, err := n.Submit(n.t.Context(), n.status("db"), lifecycle.Removed{Why: "it was deleted"}); err != nil {
			t.Fatal(err)
		}
		n.wantTrace("0s start db:1", "0s signal db:1", "4s gone db:1")
		memory.wantAtLeast()
		memory.want(db)
		n.wantTrace()

		next := pod("db", "1", 0)
		next.UID = "next"
		memory.want(next)
		n.wantTrace("10m0s start db:1")
		n.restart()
		memory.want()
		n.wantTrace("15m0s signal db:1", "15m4s gone db:1")
	})
}

func TestAPodThatWentWhileTheNodeWasAwayKeepsSomeGraceUnlessItsNameIsNeeded(t *testing.T) {
	story(t, func(n *node) {
		list := func(pods ...*v1.Pod) {
			set := desired.Set{Origin: desired.Cluster, Complete: true, Policy: desired.Policy{FromAPIServer: true, WhyRemoved: "it was deleted", Forced: true, MissedGrace: 20}}
			for _, written := range pods {
				written = defaults.Pod(written)
				written.UID = types.UID(written.Name + written.Spec.Containers[0].Image)
				set.Pods = append(set.Pods, desired.Pod{Written: written, UID: written.UID})
			}
			n.Want(set)
			synctest.Wait()
		}
		list(pod("web", stubborn, 0), pod("db", stubborn, 0))
		list(pod("db", "next", 0))
		n.wantTrace("0s start web:stubborn", "0s signal web:stubborn", "21s gone web:stubborn",
			"0s start db:stubborn", "0s signal db:stubborn", "3s gone db:stubborn", "3s start db:next")
	})
}

func TestSuccessorOfAPodThatWasDeletedByForceWaitsTwoSecondsAndTheCleanUp(t *testing.T) {
	for name, c := range map[string]struct {
		seen        *int64 // the grace period of a deletion that the watch showed
		forced      bool
		gone, start string
	}{
		"seen":                      {new(int64(0)), true, "3s gone db:stubborn", "3s start db:next"},
		"missed":                    {nil, true, "3s gone db:stubborn", "3s start db:next"},
		"missed during a slow stop": {new(int64(200)), true, "3s gone db:stubborn", "3s start db:next"},
		"not forced, as at a leave": {nil, false, "31s gone db:stubborn", "31s start db:next"},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, func(n *node) {
				list := func(image string, grace *int64) {
					db := defaults.Pod(pod("db", image, 0))
					db.UID, db.DeletionGracePeriodSeconds = types.UID(image), grace
					n.Want(desired.Set{
						Origin: desired.Cluster, Complete: true, Pods: []desired.Pod{{Written: db, UID: db.UID}},
						Policy: desired.Policy{FromAPIServer: true, WhyRemoved: "it was deleted", Forced: c.forced},
					})
					synctest.Wait()
				}
				list(stubborn, nil)
				list(stubborn, c.seen)
				list("next", nil)
				n.wantTrace("0s start db:stubborn", "0s signal db:stubborn", c.gone, c.start)
			})
		})
	}
}
