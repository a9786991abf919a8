//go:build root

package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"podherd/test/internal/node"
)

var (
	kills = flag.Int("kills", 12, "how often TestSoak kills the agent or containerd")
	seed  = flag.Uint64("seed", 0, "the seed of TestSoak's choices; 0 picks one")
)

// networkFaults are what other programs do to a node. One may find its target gone already.
var networkFaults = []string{
	"ip link delete podherd0", "ip link set podherd0 down", "ip address delete " + nameServer + "/32 dev lo",
	"nft flush ruleset", "echo 0 >/proc/sys/net/ipv4/ip_forward", "ip link set uplink mtu 1400", "ip link set uplink mtu 1500",
}

// TestSoak kills the agent and containerd at random moments while pods come and go, the
// network is damaged, the disk is full for a moment, and one pod keeps outgrowing its limit.
func TestSoak(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		// One pod at a time has its own shim. The bystander shares, and the rest start, fill and end shared ones.
		n.Agent.Flags = []string{"--unshared-pods", "1", "--pods-per-shim", "3"}
		n.Start()
		if *seed == 0 {
			*seed = rand.Uint64()
		}
		n.Logf("-seed %d", *seed)
		defer func() {
			if n.Failed() { // a hang leaves nothing in the logs
				why, _ := n.Try(node.Podherd, "why")
				n.Logf("why:\n%s\nprocesses:\n%s", why, n.Exec("busybox", "ps", "-o", "pid,ppid,stat,args"))
			}
		}()
		random := rand.New(rand.NewPCG(*seed, 0))
		pause := func() { time.Sleep(time.Duration(random.Int64N(int64(time.Second)))) }

		first := startWeb(n, "first")
		b := startBystander(n, "bystander")
		first.Remove()
		scratch := volume("tmp", v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("1Mi"))}})
		const outgrow = "until dd if=/dev/zero of=/tmp/big bs=1M count=2; do sleep 0.2; done; " // the disk may be full just then
		hog := n.Apply(pod("hog", grace(5), scratch, app("web", outgrow+exitsOnTerm, mounts("tmp"))))
		var slots [4]*node.Pod
		var all []*node.Pod
		// Without rests, a busy machine would finish nothing between kills, and they would all hit the same step.
		const killsBetweenRests = 4
		rest := func() {
			listed := 2
			for _, p := range slots {
				if p != nil {
					p.WaitReady()
					listed++
				}
			}
			n.Wait("the removed pods to go", func() bool { return len(n.Pods()) == listed })
		}
		for round := range *kills {
			if round%killsBetweenRests == 0 {
				rest()
			}
			slot := &slots[random.IntN(len(slots))]
			if *slot != nil {
				(*slot).Remove()
			}
			*slot = n.Apply(churningPod(round))
			all = append(all, *slot)
			if fault := random.IntN(len(networkFaults) + 2); fault < len(networkFaults) {
				_, _ = n.Try("sh", "-c", networkFaults[fault])
				pause()
			} else {
				free := n.FillDisk("/var/lib")
				pause()
				free()
			}

			switch random.IntN(3) {
			case 0:
				n.CrashAgent()
			case 1:
				n.Kill(n.Containerd)
				pause()
				n.StartContainerd()
			case 2:
				n.Kill(n.Agent)
				n.Kill(n.Containerd)
				n.Start()
			}
			pause()
		}

		b.wantUndisturbed()
		rest()
		hog.WaitEvent("Evicted", "1Mi")
		waitNetworkCondition(n, v1.ConditionFalse, "")
		for _, p := range append(slots[:], b.Pod) {
			if p != nil {
				n.Wait("an answer from pod "+p.Spec.Name, func() bool { return refused(p.State().Status.PodIP + ":1") })
			}
		}
		n.RemoveAllPods()
		for _, p := range all {
			for _, once := range []string{"proxy start", "web start", "poststart", "prestop"} {
				if count := p.Count(once); count > 1 {
					n.Errorf("pod %s: %q happened %d times: %v", p.Spec.Name, once, count, p.Trace())
				}
			}
		}
	})
}

// The grace period is short because a shell that is signalled before it sets its trap hears nothing.
func churningPod(number int) *v1.Pod {
	return pod(fmt.Sprint("churn-", number), grace(5), emptyDir("data"),
		sidecar("proxy", exitsOnTerm),
		initStep("setup", exitsAtOnce, mounts("data")),
		app("web", exitsOnTerm,
			postStart(execHook("mark poststart")), preStop(execHook("mark prestop")), readiness(execProbe("true", 1))),
	)
}
