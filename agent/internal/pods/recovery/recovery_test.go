package recovery

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/defaults"
	"podherd/agent/internal/state/store"
	"podherd/lifecycle"
)

// machine stands in for the store and the runtime, in virtual time.
type machine struct {
	*Recovery
	t          *testing.T
	present    []*v1.Pod
	unreadable map[types.UID]error
	mended     atomic.Bool

	mu    sync.Mutex
	trace []string
}

func (m *machine) say(what string, uid types.UID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.trace = append(m.trace, what+" "+string(uid))
}

func (m *machine) Unreadable() map[types.UID]error         { return m.unreadable }
func (m *machine) StillUnreadable(types.UID) bool          { return !m.mended.Load() }
func (m *machine) Quarantine(uid types.UID, _ error)       { m.say("quarantine", uid) }
func (m *machine) Delete(uid types.UID)                    { m.say("delete", uid) }
func (m *machine) Pods(context.Context) ([]*v1.Pod, error) { return m.present, nil }

func (m *machine) Purge(_ context.Context, pod *v1.Pod) error {
	m.say("purge", pod.UID)
	time.Sleep(time.Second)
	return nil
}

func story(t *testing.T, tell func(*machine)) {
	synctest.Test(t, func(t *testing.T) {
		m := &machine{t: t}
		m.Recovery = New(Config{Store: m, Runtime: m, RuleChanged: func() {}, Logger: slog.New(slog.DiscardHandler), Adopt: func(saved store.Saved) error {
			if saved.State == nil {
				return errors.New("no state")
			}
			m.say("adopt", saved.UID)
			return nil
		}})
		tell(m)
	})
}

// pod has the name of its UID, less the last character.
func pod(uid string) *v1.Pod {
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: uid[:len(uid)-1], UID: types.UID(uid)},
		Spec:       v1.PodSpec{Containers: []v1.Container{{Name: "main"}}},
	}
}

func (m *machine) saved(uid string, admitted bool) store.Saved {
	now := lifecycle.Instant{Wall: time.Now()}
	state := lifecycle.New(lifecycle.Config{Pod: defaults.Pod(pod(uid))}, now)
	if admitted {
		state.Apply(now, lifecycle.Done{Op: lifecycle.Op{Kind: lifecycle.Admit}})
	}
	text, err := state.Save()
	if err != nil {
		m.t.Fatal(err)
	}
	return store.Saved{Pod: store.Pod{UID: types.UID(uid), Written: pod(uid), State: text}}
}

func (m *machine) run(saved ...store.Saved) {
	m.Restore(saved)
	m.wantHeld("any1", "waiting for containerd")
	go m.Run(m.t.Context(), m.Prepared)
	synctest.Wait()
}

func (m *machine) wantHeld(uid, text string) {
	m.t.Helper()
	if got := m.Rule(pod(uid)).Message; !strings.Contains(got, text) || text == "" && got != "" {
		m.t.Errorf("%s waits because of %q, want %q", uid, got, text)
	}
}

// wantTrace lets a minute pass, and ignores the order.
func (m *machine) wantTrace(want ...string) {
	m.t.Helper()
	time.Sleep(time.Minute)
	m.mu.Lock()
	defer m.mu.Unlock()
	if slices.Sort(m.trace); !slices.Equal(m.trace, want) {
		m.t.Errorf("got %q, want %q", m.trace, want)
	}
}

func TestOrphanHoldsUpOnlyItsOwnName(t *testing.T) {
	story(t, func(m *machine) {
		m.present = []*v1.Pod{pod("web1"), pod("db1"), pod("bad1")}
		m.run(m.saved("web1", true), store.Saved{Pod: store.Pod{UID: "bad1", Written: pod("bad1")}})
		m.wantHeld("db2", "whose state was lost")
		m.wantHeld("other1", "")
		m.wantTrace("adopt web1", "purge bad1", "purge db1", "quarantine bad1")
		m.wantHeld("db2", "")
	})
}

func TestOfTwoPodsWithOneNameTheLaterIsTakenIfItWasAdmitted(t *testing.T) {
	story(t, func(m *machine) {
		m.run(m.saved("web1", true), m.saved("db1", true), m.saved("web2", true), m.saved("db2", false))
		m.wantTrace("adopt db1", "adopt web2", "delete db2", "quarantine web1")
	})
}

func TestPodWhoseStateCannotBeReadIsLeftAlone(t *testing.T) {
	story(t, func(m *machine) {
		m.present, m.unreadable = []*v1.Pod{pod("db1")}, map[types.UID]error{"db1": syscall.EIO}
		m.run()
		m.wantTrace()
		m.wantHeld("db2", "input/output error")
		m.wantHeld("other1", "")
		if err := m.Unmanaged(); !errors.Is(err, syscall.EIO) {
			t.Errorf("a drain would end with %v", err)
		}
		if !m.Knows("db1") {
			t.Error("its timeline would be deleted")
		}
		time.AfterFunc(time.Hour, func() { m.mended.Store(true) })
		if <-m.Readable(m.t.Context()); !m.mended.Load() {
			t.Error("it was called readable too soon")
		}
	})
}

func TestAPodWithoutAWorkerIsNotMadeAgainWhileTheMachineMayHaveIt(t *testing.T) {
	story(t, func(m *machine) {
		m.present, m.unreadable = []*v1.Pod{pod("lost1")}, map[types.UID]error{"unreadable1": syscall.EIO}
		started := &v1.PodStatus{StartTime: new(metav1.Now())}
		want := func(uids ...types.UID) {
			t.Helper()
			var got []types.UID
			for _, p := range []desired.Pod{{UID: "unreadable1"}, {UID: "lost1", Reported: started}, {UID: "elsewhere1", Reported: started}, {UID: "new1", Reported: &v1.PodStatus{}}} {
				if m.Unadopted(p) {
					got = append(got, p.UID)
				}
			}
			if !slices.Equal(got, uids) {
				t.Errorf("%q are kept back, want %q", got, uids)
			}
		}
		want("unreadable1", "lost1", "elsewhere1")
		m.run()
		want("unreadable1", "lost1")
		m.wantTrace("purge lost1")
		want("unreadable1")
	})
}
