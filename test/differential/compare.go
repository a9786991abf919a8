package differential

import (
	"fmt"
	"slices"
	"strconv"

	"podherd/test/differential/internal/script"
)

const (
	onPodherd = "podherd"
	onKubelet = "the kubelet"
)

// A difference is one thing on which the two records of a step disagree.
type difference interface{ String() string }

// notSteady says that an agent did not reach the expected steady state. If neither did, the generator is wrong.
type notSteady struct{ agent string }

// extraMark is a mark that only one agent's container recorded at that point of its trace.
type extraMark struct {
	agent string
	mark
	earlier, later []mark // of the same container on that agent
}

// otherOrder holds marks of two containers in podherd's order. The kubelet's is the reverse.
type otherOrder struct{ first, second mark }

// otherField says that the statuses disagree.
type otherField struct {
	of, field, podherd, kubelet string
	restarts                    int // of that container, on the kubelet
}

func (d notSteady) String() string { return d.agent + " did not reach the expected steady state" }

func (d extraMark) String() string {
	return fmt.Sprintf("only %s has %q, after %d marks of that container", d.agent, d.mark, len(d.earlier))
}

func (d otherOrder) String() string {
	return fmt.Sprintf("podherd has %q before %q, the kubelet after", d.first, d.second)
}

func (d otherField) String() string {
	return fmt.Sprintf("%s %s: podherd has %q, the kubelet %q", d.of, d.field, d.podherd, d.kubelet)
}

// A verdict sums up the comparison of one scenario.
type verdict struct {
	unexplained  []string
	deliberate   map[string]bool // by the subject of the rule
	marks, pairs int             // how much was compared
	statusFields int
}

func compare(s *scenario, podherd, kubelet record) verdict {
	v := verdict{deliberate: map[string]bool{}}
	for i := range min(len(podherd), len(kubelet)) { // a record is only ever cut short by a Stuck stepRecord
		ours, theirs := podherd[i], kubelet[i]
		found := slices.Concat(v.compareMarks(s, ours.Marks, theirs.Marks), v.compareOrder(s, ours.Marks, theirs.Marks),
			v.compareStatus(ours.Status, theirs.Status))
		if ours.Stuck {
			found = append(found, notSteady{onPodherd})
		}
		if theirs.Stuck {
			found = append(found, notSteady{onKubelet})
		}
		for _, d := range found {
			if at := slices.IndexFunc(rules, func(r rule) bool { return r.explains(s, d) }); at >= 0 {
				v.deliberate[rules[at].subject] = true
			} else {
				v.unexplained = append(v.unexplained, fmt.Sprintf("step %d: %s", i, d))
			}
		}
	}
	return v
}

func (v *verdict) compareMarks(s *scenario, podherd, kubelet []mark) (found []difference) {
	v.marks += len(kubelet)
	for _, m := range s.containers {
		other := func(k mark) bool { return k.Who != m.Name }
		ours, theirs := slices.DeleteFunc(slices.Clone(podherd), other), slices.DeleteFunc(slices.Clone(kubelet), other)
		found = append(found, align(ours, theirs)...)
	}
	return found
}

// align returns the marks outside a longest common subsequence.
func align(podherd, kubelet []mark) (found []difference) {
	common := make([][]int, len(podherd)+1) // [i][j] is its length for podherd[i:] and kubelet[j:]
	for i := len(podherd); i >= 0; i-- {
		common[i] = make([]int, len(kubelet)+1)
		for j := len(kubelet) - 1; j >= 0 && i < len(podherd); j-- {
			if common[i][j] = max(common[i+1][j], common[i][j+1]); podherd[i] == kubelet[j] {
				common[i][j] = common[i+1][j+1] + 1
			}
		}
	}
	for i, j := 0, 0; i < len(podherd) || j < len(kubelet); {
		switch both := i < len(podherd) && j < len(kubelet); {
		case both && podherd[i] == kubelet[j]:
			i, j = i+1, j+1
		case j == len(kubelet) || both && common[i+1][j] >= common[i][j+1]:
			found = append(found, extraMark{onPodherd, podherd[i], podherd[:i], podherd[i+1:]})
			i++
		default:
			found = append(found, extraMark{onKubelet, kubelet[j], kubelet[:j], kubelet[j+1:]})
			j++
		}
	}
	return found
}

// compareOrder takes every pair of marks of two containers, unless the two race.
// A mark that is repeated counts where it first appears.
func (v *verdict) compareOrder(s *scenario, podherd, kubelet []mark) (found []difference) {
	for i, first := range podherd {
		for j, second := range podherd {
			at, then := slices.Index(kubelet, first), slices.Index(kubelet, second)
			repeated := slices.Index(podherd, first) != i || slices.Index(podherd, second) != j
			if j <= i || repeated || at < 0 || then < 0 || first.Who == second.Who || s.race(first, second) {
				continue
			}
			v.pairs++
			if at > then {
				found = append(found, otherOrder{first, second})
			}
		}
	}
	return found
}

func (v *verdict) compareStatus(podherd, kubelet []statusField) (found []difference) {
	value := func(among []statusField, like statusField) string {
		if at := slices.IndexFunc(among, func(f statusField) bool { return f.Of == like.Of && f.Field == like.Field }); at >= 0 {
			return among[at].Value
		}
		return "nothing"
	}
	// What only podherd has shows in the fields that list the conditions and containers.
	for _, f := range kubelet {
		v.statusFields++
		if ours := value(podherd, f); ours != f.Value {
			restarts, _ := strconv.Atoi(value(kubelet, statusField{Of: f.Of, Field: "restartCount"})) // the pod has none
			found = append(found, otherField{f.Of, f.Field, ours, f.Value, restarts})
		}
	}
	return found
}

// race reports whether Kubernetes leaves the order of two containers' marks to chance.
func (s *scenario) race(a, b mark) bool {
	if s.index(a.Who) > s.index(b.Who) {
		a, b = b, a
	}
	earlier := s.container(a.Who)
	switch {
	case s.inPodStop(a) && s.inPodStop(b):
		return s.raceInStop(a, b)
	case s.inPodStop(a) || s.inPodStop(b):
		return false
	case earlier.kind == app: // only its first postStart holds up the next app
		return !earlier.gated() || a.Run > 0 || earlier.ending(0) != byItsHook && !slices.Contains(untilHookEnds, a.Words)
	default:
		return !earlier.gated()
	}
}

var (
	untilHookEnds = []string{script.Start, script.PostStartBegins, script.PostStartEnds}
	ofPreStop     = []string{script.PreStopBegins, script.PreStopEnds}
	afterSignal   = []string{script.Term, script.Survives, script.Overstays, script.Exit}
)

func (m mark) ofStop() bool {
	return slices.Contains(ofPreStop, m.Words) || slices.Contains(afterSignal, m.Words)
}

func (s *scenario) inPodStop(m mark) bool {
	return m.ofStop() && s.container(m.Who).ending(m.Run) == withThePod
}

// raceInStop takes a from the container that is earlier in the spec.
func (s *scenario) raceInStop(a, b mark) bool {
	earlier, later := s.container(a.Who), s.container(b.Who)
	switch {
	case earlier.kind != sidecar || s.grace < shortGrace:
		return true
	case slices.Contains(ofPreStop, a.Words): // all hooks begin together; see planRemoval for the exception
		return a.Words != script.PreStopBegins || b.Words != script.Exit || later.kind == sidecar
	case s.grace == longGrace:
		return false
	default: // all who have had no signal get it together, at the deadline
		return later.kind == sidecar || later.PreStop == script.Hangs && b.Words != script.PreStopBegins
	}
}
