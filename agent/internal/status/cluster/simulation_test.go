package cluster

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/pods/worker"
	"podherd/internal/apitypes"
	"podherd/lifecycle"
)

var (
	histories = flag.Int("histories", 20, "how many random histories the simulation runs")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first")
)

const (
	// settled is how long the agent may take to act on what it knows, and recovered how long to be done with a boot or a reconnection.
	settled, recovered = time.Second, time.Minute

	usesObjects = `serviceAccountName: default, volumes: [{name: s, secret: {secretName: db}},
		{name: t, projected: {sources: [{serviceAccountToken: {path: token, expirationSeconds: 600}}]}}]`
)

// history is a podWorld to which random things happen. The real source, supervisor, workers and status writer run in it.
type history struct {
	*podWorld
	random *rand.Rand
	story  []string
	made   int
	// snapshots are earlier lists, for a replica that lags.
	snapshots []*v1.PodList

	// The lock guards the rest.
	knownDeleted map[types.UID]time.Time
	wanted       map[types.UID]bool
	runs         map[types.UID]int // the latest
	reported     map[types.UID]int32
	// fenced are the pods that a reboot has stopped, and that must wait for a list.
	fenced map[types.UID]bool
}

// TestSimulation wants that no pod runs that the node knows to be deleted, that no pod stops or stays
// down for being cut off, and that each history ends in agreement with the API server.
func TestSimulation(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+uint64(*histories) && !t.Failed(); seed++ {
		synctest.Test(t, func(t *testing.T) {
			h := &history{
				podWorld: newPodWorld(t), random: rand.New(rand.NewPCG(seed, 0)),
				knownDeleted: map[types.UID]time.Time{}, runs: map[types.UID]int{}, reported: map[types.UID]int32{}, fenced: map[types.UID]bool{},
			}
			h.beforeWant, h.beforeDo = h.noteWanted, h.checkOperation
			h.editSecret()
			h.startAgent()
			defer func() {
				if h.stopAgent(); t.Failed() {
					t.Logf("seed %d:\n%s", seed, strings.Join(h.story, "\n"))
				}
				time.Sleep(time.Minute)
			}()
			for i := 0; i < 25 && !t.Failed(); i++ {
				h.step()
			}
			h.wantAgreement()
		})
	}
}

func oneOf[T any](h *history, choices ...T) T { return choices[h.random.IntN(len(choices))] }

func (h *history) say(words ...any) {
	h.story = append(h.story, strings.TrimSpace(fmt.Sprintln(time.Since(h.began), words)))
}

func (h *history) step() {
	pause := oneOf(h, 20*time.Millisecond, 100*time.Millisecond, 700*time.Millisecond, 3*time.Second, 12*time.Second, recovered)
	switch choice := h.random.IntN(12); choice {
	case 0: // just after a change, and with the uplink
		h.locked(h.changeCluster)
		h.pass(100 * time.Millisecond)
		h.say("the link is down")
		h.locked(func() { h.setAway(true) })
		fallthrough
	case 1:
		h.powerCut()
	case 2:
		h.say("the agent restarts")
		h.stopAgent()
		h.startAgent()
	case 3, 4, 5:
		if h.locked(h.changeLink); h.lagging != nil && h.random.IntN(2) == 0 {
			h.powerCut()
		}
	default:
		h.locked(h.changeCluster)
	}
	h.pass(pause)
}

// pass lets time go by, in which a store writes by itself.
func (h *history) pass(pause time.Duration) {
	time.Sleep(pause)
	if synctest.Wait(); pause >= settled {
		h.disk.Flush(context.Background())
	}
	h.locked(func() {
		for uid, since := range h.knownDeleted {
			if time.Since(since) > recovered && pause == recovered && h.isRunning(uid) {
				h.t.Errorf("%s still runs, although the node knows that it is deleted", uid)
			}
		}
		for _, pod := range h.pods {
			for _, c := range pod.Status.ContainerStatuses {
				if c.RestartCount < h.reported[pod.UID] {
					h.t.Errorf("the restart count of %s has fallen", pod.UID)
				}
				h.reported[pod.UID] = c.RestartCount
			}
			if _, ran := h.runs[pod.UID]; ran && pause == recovered && pod.DeletionTimestamp == nil && h.comesBack(pod) && !h.isRunning(pod.UID) {
				h.t.Errorf("%s stays down", pod.UID)
			}
		}
	})
}

// comesBack goes by the annotation that the node has heard of.
func (h *history) comesBack(pod *v1.Pod) bool {
	saved := h.saved[pod.UID].Written
	return !h.fenced[pod.UID] || saved == nil || !waitsByDesign(saved)
}

func waitsByDesign(pod *v1.Pod) bool {
	choice := pod.Annotations[apitypes.StartOfflineAnnotation]
	return choice == "false" || choice != "true" && len(pod.OwnerReferences) > 0
}

func (h *history) isRunning(uid types.UID) bool {
	run, ran := h.runs[uid]
	select {
	case <-h.exitOf(uid, run):
		return false
	default:
		return ran
	}
}

func (h *history) powerCut() {
	h.say("the power is cut")
	synctest.Wait()
	var annotations map[types.UID]string
	h.locked(func() { h.off, annotations = true, h.savedAnnotations() })
	disk := h.disk.AfterPowerCut()
	h.stopAgent()
	h.locked(func() {
		h.disk, h.saved, h.off, h.rebooted = disk, maps.Clone(h.durable), false, map[types.UID]bool{}
		for uid := range h.saved {
			h.rebooted[uid] = true
		}
		for uid, run := range h.runs {
			closeOnce(h.exitOf(uid, run))
			h.fenced[uid] = true
		}
		for uid, now := range h.savedAnnotations() {
			if now != annotations[uid] {
				h.t.Errorf("%s has lost a change to its annotation", uid)
			}
		}
		// Of a pod that it never made, the node keeps only the list's version, which need not have been synced yet.
		maps.DeleteFunc(h.knownDeleted, func(uid types.UID, _ time.Time) bool { _, ran := h.runs[uid]; return !ran })
	})
	h.startAgent()
}

func (h *history) savedAnnotations() map[types.UID]string {
	all := map[types.UID]string{}
	for uid, pod := range h.saved {
		all[uid] = pod.Written.Annotations[apitypes.StartOfflineAnnotation]
	}
	return all
}

// These need the lock.

func (h *history) changeLink() {
	h.away, h.refusal, h.lagging = false, 0, nil
	switch h.random.IntN(5) {
	case 0:
		h.say("the link is up")
	case 1:
		h.refusal = oneOf(h, http.StatusUnauthorized, http.StatusForbidden, http.StatusInternalServerError, http.StatusServiceUnavailable)
		h.say("every answer is", h.refusal)
	case 2:
		h.lagging = oneOf(h, append(h.snapshots, h.podList())...)
		h.say("lists come from a replica at version", h.lagging.ResourceVersion)
	default:
		h.away = true
		h.say("the link is down")
	}
	h.wake()
}

func (h *history) changeCluster() {
	h.snapshots = append(h.snapshots, h.podList())
	name := oneOf(h, "a", "b", "c")
	switch pod, choice := h.pods[name], h.random.IntN(6); {
	case pod == nil:
		h.made++
		pod = parsePod(h.t, name, usesObjects, "")
		if pod.UID = types.UID(fmt.Sprint(name, h.made)); choice < 2 {
			pod.OwnerReferences = []metav1.OwnerReference{{Kind: oneOf(h, "Job", "StatefulSet"), Controller: new(true)}}
		}
		h.say("create", pod.UID, pod.OwnerReferences)
		h.put(pod)
	case choice == 0 && pod.DeletionTimestamp == nil:
		h.say("delete", pod.UID)
		h.beginDeletion(name)
	case choice <= 1:
		h.say("delete by force", pod.UID)
		pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(metav1.Now()), new(int64)
		h.publish("DELETED", pod)
	case choice == 2:
		pod.Annotations = map[string]string{apitypes.StartOfflineAnnotation: oneOf(h, "true", "false")}
		h.say("annotate", pod.UID, pod.Annotations)
		h.put(pod)
	case choice == 3 && h.isRunning(pod.UID) && h.runs[pod.UID] < 2: // more would back off for longer than a recovery
		h.say("crash", pod.UID)
		closeOnce(h.exitOf(pod.UID, h.runs[pod.UID]))
	default:
		h.say("edit the Secret")
		h.editSecret()
	}
}

func (w *podWorld) editSecret() {
	w.secret = &v1.Secret{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}, ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "db"},
		Data: map[string][]byte{"word": fmt.Append(nil, w.version)},
	}
	w.announce("secrets", "MODIFIED", w.secret)
}

// These take it themselves.

func (h *history) noteWanted(set desired.Set) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.off {
		return
	}
	before := h.wanted
	h.wanted = map[types.UID]bool{}
	clear(h.fenced)
	for _, pod := range set.Pods {
		h.wanted[pod.UID] = !pod.Over
	}
	for uid := range before {
		if _, known := h.knownDeleted[uid]; !h.wanted[uid] && !known && h.isDeleted(uid) {
			h.knownDeleted[uid] = time.Now()
		}
	}
}

func (h *history) isDeleted(uid types.UID) bool {
	pod := h.pods[string(uid[:1])]
	return pod == nil || pod.UID != uid || pod.DeletionTimestamp != nil
}

// checkOperation stands in for admission and for the runtime's use of objects.
func (h *history) checkOperation(ctx context.Context, job worker.Job) (fact lifecycle.Fact) {
	pod, objects := job.Pod, h.objects
	switch job.Op.Kind {
	case lifecycle.Admit:
		for ctx.Err() == nil && objects.Rule(pod) != (lifecycle.Held{}) {
			time.Sleep(250 * time.Millisecond)
		}
	case lifecycle.Start:
		began := time.Now()
		if objects.Await(ctx, pod) != nil {
			return nil
		}
		_, noToken := objects.Of(pod).Token(pod.Spec.Volumes[1].Projected.Sources[0].ServiceAccountToken)
		if noToken != nil || objects.Of(pod).Known("Secret", "db") != nil || objects.Of(pod).Known("Service", "") != nil {
			return lifecycle.Failed{Op: job.Op, Reason: "CreateContainerConfigError"}
		}
		h.whileOn(func() {
			if since, known := h.knownDeleted[pod.UID]; known && began.After(since) {
				h.t.Errorf("%s starts, although the node knows that it is deleted", pod.UID)
			} else if h.fenced[pod.UID] && waitsByDesign(pod) {
				h.t.Errorf("%s starts after a reboot with no word from the cluster", pod.UID)
			} else if last, ran := h.runs[pod.UID]; ran && job.Op.Run != last && h.isRunning(pod.UID) {
				h.t.Errorf("%s runs twice", pod.UID)
			}
			h.runs[pod.UID] = job.Op.Run
			delete(h.fenced, pod.UID)
		})
	case lifecycle.Signal, lifecycle.Kill:
		h.whileOn(func() {
			if !h.isDeleted(pod.UID) {
				h.t.Errorf("%s is stopped, although nobody has deleted it", pod.UID)
			}
		})
	default:
	}
	return nil
}

func (h *history) wantAgreement() {
	h.locked(func() { h.away, h.refusal, h.lagging = false, 0, nil; h.wake() })
	h.pass(6 * time.Minute) // outlasts a back-off
	h.mu.Lock()
	defer h.mu.Unlock()
	wanted := []string{"the Services' variables", "the version of the pods' list"}
	for _, pod := range h.pods {
		if c := pod.Status.ContainerStatuses; pod.DeletionTimestamp != nil || !h.isRunning(pod.UID) || !isTrue(pod.Status, v1.PodReady) || int(c[0].RestartCount) != h.runs[pod.UID] {
			h.t.Errorf("%s is at run %d, running: %v, but the cluster has %v", pod.UID, h.runs[pod.UID], h.isRunning(pod.UID), pod)
		} else if secret, _ := h.objects.Secret(pod, "db"); string(secret.Data["word"]) != string(h.secret.Data["word"]) {
			h.t.Errorf("%s has an outdated Secret", pod.UID)
		}
		wanted = append(wanted, "Secret default/db", `token for "" and 600 s of pod `+string(pod.UID))
	}
	for uid := range h.runs {
		if _, saved := h.saved[uid]; h.isDeleted(uid) && (saved || h.isRunning(uid)) {
			h.t.Errorf("%s is deleted, but is still saved or running", uid)
		}
	}
	slices.Sort(wanted)
	if got := h.disk.Names(); !slices.Equal(got, slices.Compact(wanted)) {
		h.t.Errorf("the disk has %q, want %q", got, wanted)
	}
}
