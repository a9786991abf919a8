//go:build root && cluster

package cluster

import (
	"cmp"
	"encoding/base64"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/test/internal/build"
	"podherd/test/internal/cluster"
	"podherd/test/internal/node"
)

var (
	soakRounds = flag.Int("rounds", 3, "how many rounds the soak has")
	soakSeed   = flag.Uint64("seed", 0, "the seed of the soak's choices (default the time)")
)

const soakPods = 3

func init() { alone("Soak", runSoak) }

// soak disturbs a node at random. Each of its pods has a Secret of its own name.
type soak struct {
	*cluster.Cluster
	relay  *cluster.Relay
	random *rand.Rand
	made   int
	pods   map[string]*soakPod
	gone   []types.UID
}

type soakPod struct {
	*node.Pod
	uid  types.UID
	word string // of its Secret
	// restarts is -1 until the pod has been seen to run.
	restarts int32
}

func runSoak(c *cluster.Cluster) {
	seed := cmp.Or(*soakSeed, uint64(time.Now().UnixNano()))
	c.Logf("seed %d", seed)
	s := &soak{Cluster: c, relay: c.JoinThroughRelay(), random: rand.New(rand.NewPCG(seed, 0)), pods: map[string]*soakPod{}}
	s.fill()
	s.wantAgreement()
	for round := 1; round <= *soakRounds; round++ {
		began := time.Now()
		what := s.disturb()
		s.wantAgreement()
		s.wantNothingOfGonePods()
		if round%20 == 0 {
			for name := range s.pods {
				s.remove(name, false)
			}
			c.WantNoLeaks()
			s.fill()
			s.wantAgreement()
		}
		c.Logf("round %d: %s, %v", round, what, time.Since(began).Round(100*time.Millisecond))
	}
}

func (s *soak) fill() {
	for len(s.pods) < soakPods {
		s.made++
		name := fmt.Sprint("pod-", s.made)
		p := &soakPod{restarts: -1}
		s.pods[name] = p
		s.editSecret(name)
		p.Pod = s.Pod(build.Pod(name, boundTo(s.Cluster), build.Grace(2), build.App("web", build.ExitsOnTerm, build.Mounts("secret")),
			build.Volume("secret", v1.VolumeSource{Secret: &v1.SecretVolumeSource{SecretName: name}})))
		p.uid = cluster.Get[v1.Pod](s.Cluster, name).UID
	}
}

func (s *soak) editSecret(name string) {
	s.pods[name].word = fmt.Sprint("word-", s.random.Uint32())
	cluster.Apply(s.Cluster, &v1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string][]byte{"word": []byte(s.pods[name].word)}})
}

func (s *soak) remove(name string, force bool) {
	if force {
		s.Kubectl("delete", "pod", name, "--force", "--wait=false")
	} else {
		s.pods[name].Remove()
	}
	s.gone = append(s.gone, s.pods[name].uid)
	delete(s.pods, name)
}

func (s *soak) anyPod() string { return slices.Sorted(maps.Keys(s.pods))[s.random.IntN(len(s.pods))] }

// disturb changes the pods, so that a fault meets their starts and stops, or a partition hides them.
func (s *soak) disturb() string {
	partition := []string{"no partition", "partition before the changes", "partition after the changes"}[s.random.IntN(3)]
	fault := []string{"no kill", "agent killed", "containerd killed", "power cut"}[s.random.IntN(4)]
	if strings.Contains(partition, "before") {
		s.relay.Cut()
	}
	s.remove(s.anyPod(), s.random.IntN(2) == 0)
	s.editSecret(s.anyPod())
	s.fill()
	time.Sleep(time.Duration(s.random.IntN(300)) * time.Millisecond)
	if strings.Contains(partition, "after") {
		s.relay.Cut()
	}
	switch fault {
	case "agent killed":
		s.CrashAgent()
	case "containerd killed":
		s.Kill(s.Containerd)
		s.StartContainerd()
	case "power cut":
		s.PowerCut()
		s.Start()
		for _, p := range s.pods {
			if p.restarts >= 0 {
				p.restarts++
			}
		}
		if partition != "no partition" && s.random.IntN(3) == 0 { // else it comes back within the try
			fault += " and a start from saved state"
			for _, p := range s.pods {
				if p.restarts >= 0 {
					p.OnAgent().WaitRestarted("web", p.restarts)
				}
			}
		}
	}
	s.relay.Heal()
	return partition + ", " + fault
}

// wantAgreement also wants that only a power cut has restarted a pod.
func (s *soak) wantAgreement() {
	s.Helper()
	for name, p := range s.pods {
		s.Wait("node and cluster to agree on "+name, func() bool {
			there, here := p.State(), p.OnAgent().State()
			ours, theirs := here.Container("web"), there.Container("web")
			if p.restarts >= 0 && ours.RestartCount > p.restarts {
				s.Fatalf("%s has %d restarts, want %d", name, ours.RestartCount, p.restarts)
			}
			agree := here.Is(v1.PodReady) && there.Is(v1.PodReady) && ours.RestartCount >= p.restarts &&
				ours.RestartCount == theirs.RestartCount && ours.ContainerID == theirs.ContainerID && here.Status.PodIP == there.Status.PodIP
			if agree {
				p.restarts = ours.RestartCount
			}
			return agree
		})
		s.Wait("the Secret of "+name+" to be saved", func() bool {
			return slices.ContainsFunc(savedFiles(s.Cluster, "Secret"), func(f savedFile) bool {
				return strings.Contains(string(f.Data), base64.StdEncoding.EncodeToString([]byte(p.word)))
			})
		})
	}
	s.Wait("the deleted pods to go", func() bool {
		return len(s.Pods()) == len(s.pods) && len(cluster.List[v1.Pod](s.Cluster, "")) == len(s.pods)
	})
}

func (s *soak) wantNothingOfGonePods() {
	s.Helper()
	waitSaved(s.Cluster, "Secret", len(s.pods))
	waitSaved(s.Cluster, "token", len(s.pods))
	s.Wait(fmt.Sprint("nothing to be left of ", s.gone), func() bool {
		held := s.ReadFile("/proc/self/mountinfo") + s.Ctr("containers", "list", "--quiet")
		for _, pattern := range []string{node.StateDir + "/pods/*", node.RunDir + "/*/*", "/var/lib/kubelet/pods/*"} {
			paths, err := filepath.Glob(pattern)
			s.Must(err)
			held += fmt.Sprint(paths)
		}
		return !slices.ContainsFunc(s.gone, func(uid types.UID) bool { return strings.Contains(held, string(uid)) })
	})
	s.gone = nil
}
