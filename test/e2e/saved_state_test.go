//go:build root

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

// makeUnreadable has every read of a pod's saved state fail with EIO, which is what reading /proc/1/mem at offset 0 gives.
func makeUnreadable(n *node.Node, p *v1.Pod) (mend func()) {
	paths := []string{node.RunDir + "/pods/" + string(p.UID) + ".json", node.StateDir + "/pods/" + string(p.UID) + ".json"}
	for _, path := range paths {
		n.Must(os.Rename(path, path+".whole"))
		n.Must(os.Symlink("/proc/1/mem", path))
	}
	return func() {
		starts := strings.Count(n.Agent.Log(), "agent started")
		for _, path := range paths {
			n.Must(os.Rename(path+".whole", path))
		}
		n.Wait("the agent to load its state again", func() bool { return strings.Count(n.Agent.Log(), "agent started") > starts })
	}
}

func TestUnreadableStateStopsNoPod(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		plain, other := start(n, pod("plain", app("web", exitsOnTerm))), start(n, pod("other", app("web", exitsOnTerm)))
		set := applyWorkload(n, "StatefulSet", "set", "replicas: 1, volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}]",
			app("web", exitsOnTerm, mounts("data")))
		done := finish(n, pod("done", app("web", exitsAtOnce)))
		set.WaitMark("web start")
		before, member, finished := plain.State().Pod, set.pods()[0], done.State().Pod
		n.Stop(n.Agent)
		mendPlain, mendMember, mendDone := makeUnreadable(n, &before), makeUnreadable(n, &member), makeUnreadable(n, &finished)
		n.StartAgent()

		plain.WaitFor("the reason", func(s node.State) bool { return s.Status.Reason == "StateUnreadable" })
		wantMatch(n, n.CLI("why", "plain"), "input/output error")
		done.WaitFor("the reason", func(s node.State) bool { return s.Status.Reason == "StateUnreadable" })
		_, err := n.Try(node.Podherd, "claims", "rm", "data-set-0")
		wantMatch(n, fmt.Sprint(err), "in use by pod set-0")
		other.Remove()
		other.WaitGone()
		start(n, pod("new", app("web", exitsOnTerm)))
		n.CrashAgent()

		mendPlain()
		plain.WaitFor("adopted", func(s node.State) bool { return s.UID == before.UID && s.Is(v1.PodReady) })
		mendDone()
		done.WaitPhase(v1.PodSucceeded)
		mendMember()
		n.Wait("the StatefulSet's pod", func() bool {
			found, err := node.Get[v1.Pod]("/api/v1/namespaces/default/pods/set-0")
			return err == nil && found.UID == member.UID
		})
		for _, p := range []*node.Pod{plain, set.Pod, done} {
			p.WantCount("web start", 1)
			p.WantCount("web term", 0)
		}
	})
}
