//go:build root

package e2e

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/image"
	"podherd/test/internal/node"
)

// A registry serves one image name on the node's loopback.
type registry struct {
	image.Registry
	node   *node.Node
	server *httptest.Server
	name   string
}

func startRegistry(n *node.Node, repository string) *registry {
	r := &registry{node: n}
	r.server = httptest.NewServer(r)
	n.Cleanup(r.server.Close)
	r.name = r.server.Listener.Addr().String() + "/" + repository + ":1"
	return r
}

// publish points the name at an image whose /version holds the text.
func (r *registry) publish(version string) {
	r.node.Must(r.Put(versioned(r.node, r.name, version)))
}

// wantVersion runs a pod from the image.
func (r *registry) wantVersion(podName string, policy v1.PullPolicy, want string) *node.Pod {
	r.node.Helper()
	p := finish(r.node, pod(podName, app("job", "cat /version", fromImage(r.name), pullPolicy(policy))))
	wantLogs(r.node, want+"\n", podName)
	return p
}

func TestPulls(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Case("the policy says when to ask the registry", func(n *node.Node) {
			r := startRegistry(n, "policy")
			r.publish("old")
			p := r.wantVersion("absent", v1.PullIfNotPresent, "old")
			p.WaitEvent("Pulling", r.name)
			p.WaitEvent("Pulled", "Successfully pulled")

			r.publish("new")
			lookups := r.Lookups()
			r.wantVersion("present", v1.PullIfNotPresent, "old").WaitEvent("Pulled", "already present")
			r.wantVersion("never", v1.PullNever, "old")
			wantEqual(n, "lookups", r.Lookups(), lookups)
			r.wantVersion("always", v1.PullAlways, "new")
		})

		n.Case("Always makes do with the node's copy while the registry is down", func(n *node.Node) {
			r := startRegistry(n, "outage")
			r.publish("cached")
			r.wantVersion("before-outage", v1.PullAlways, "cached")
			r.server.Close()
			warned := false
			for _, event := range r.wantVersion("during-outage", v1.PullAlways, "cached").Events() {
				warned = warned || event.Type == v1.EventTypeWarning
			}
			wantEqual(n, "a warning", warned, true)
		})

		n.Case("a failed pull backs off and is tried again", func(n *node.Node) {
			r := startRegistry(n, "late")
			applied := n.Now()
			p := n.Apply(pod("late", policy(v1.RestartPolicyNever), app("web", exitsOnTerm, fromImage(r.name))))
			p.WaitEvent("Failed", "Failed to pull image")
			wantEqual(n, "phase", p.WaitWaiting("web", "ErrImagePull", "ImagePullBackOff").Status.Phase, v1.PodPending)
			r.publish("late")
			wantAtLeast(n, "until the start", p.WaitMark("web start")-applied, 10*time.Second)
			p.WaitRestarted("web", 0)
		})

		n.Case("Never does not pull", func(n *node.Node) {
			r := startRegistry(n, "unasked")
			r.publish("unasked")
			n.Apply(pod("unasked", app("web", exitsOnTerm, fromImage(r.name), pullPolicy(v1.PullNever)))).WaitWaiting("web", "ErrImageNeverPull")
			wantEqual(n, "lookups", r.Lookups(), 0)
		})

		n.Case("a hung pull holds up neither another pod nor the stop", func(n *node.Node) {
			silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
			defer silent.Close()
			defer silent.CloseClientConnections()
			p := n.Apply(pod("hung", app("web", exitsOnTerm, fromImage(silent.Listener.Addr().String()+"/hung:1"))))
			p.WaitEvent("Pulling", "hung:1")

			r := startRegistry(n, "neighbour")
			r.publish("neighbour")
			r.wantVersion("neighbour", v1.PullAlways, "neighbour")
			p.Remove()
			p.WaitGone()
		})
	})
}

func TestTheRootOfARestartIsMadeBeforeTheCrash(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		p := start(n, pod("web", app("web", "ls /left; touch /left; "+firstRun("await crash; exit 1"))))
		spare := func() string {
			var found []string
			n.Wait("one root beside the app's", func() bool {
				running := strings.TrimPrefix(p.State().Container("web").ContainerID, "containerd://")
				found = regexp.MustCompile(`(?m)^\w+`+podPartOfIDs(p.State())+`\b`).FindAllString(n.Ctr("snapshots", "list"), -1)
				found = slices.DeleteFunc(found, func(id string) bool { return id == running })
				return len(found) == 1
			})
			return found[0]
		}
		next := spare()
		p.Set("crash")
		wantEqual(n, "the next run", p.WaitRestarted("web", 1).Container("web").ContainerID, "containerd://"+next)
		p.WaitMarks("web start", 2)
		wantMatch(n, n.CLI("logs", "web"), "/left: No such file")

		// One that is all that is left of a pod goes at the agent's next start.
		var info struct{ Labels map[string]string }
		n.Must(json.Unmarshal([]byte(n.Ctr("snapshots", "info", spare())), &info))
		n.Ctr("snapshots", "prepare", "leftover")
		n.Ctr("snapshots", "label", "leftover", "podherd/owner="+info.Labels["podherd/owner"], "io.kubernetes.pod.uid=gone")
		n.CrashAgent()
		n.Wait("the leftover to go", func() bool { return !strings.Contains(n.Ctr("snapshots", "list"), "leftover") })

		// A restart does without one that has been removed.
		p = start(n, pod("other", app("web", firstRun("await crash; exit 1"))))
		n.Ctr("snapshots", "remove", spare())
		p.Set("crash")
		p.WaitMarks("web start", 2)
		wantEqual(n, "restarts", p.WaitRestarted("web", 1).Container("web").RestartCount, 1)
	})
}

func TestARootMadeEarlyFollowsItsImage(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		// replace runs once the job has a root filesystem of the old image.
		wantNew := func(name, from string, pull v1.PullPolicy, replace func()) {
			p := n.Apply(pod(name, policy(v1.RestartPolicyNever),
				initStep("gate", "say start; await go"), app("job", "cat /version", fromImage(from), pullPolicy(pull))))
			p.WaitMark("gate start")
			roots := regexp.MustCompile(`(?m)^\w+` + podPartOfIDs(p.State()) + ` .* Active`)
			n.Wait("the job's root beside the gate's", func() bool { return len(roots.FindAllString(n.Ctr("snapshots", "list"), -1)) == 2 })
			replace()
			p.Set("go")
			wantEqual(n, "restarts", p.WaitPhase(v1.PodSucceeded).Container("job").RestartCount, 0)
			wantLogs(n, "new\n", name)
		}

		r := startRegistry(n, "early")
		r.publish("old")
		n.CLI("image", "pull", r.name)
		wantNew("pulled", r.name, v1.PullAlways, func() { r.publish("new") })

		const local = "docker.io/library/early:1"
		load := func(version string) {
			n.Must(image.WriteArchive("/tmp/early.tar", versioned(n, local, version)))
			n.CLI("image", "import", "/tmp/early.tar")
		}
		load("old")
		wantNew("imported", local, v1.PullNever, func() { load("new") })
		load("old")
		wantNew("crashed", local, v1.PullNever, func() {
			load("new")
			n.CrashAgent()
		})
	})
}
