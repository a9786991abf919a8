package timeline

import (
	"time"

	"podherd/lifecycle"
)

// style is how a state or a mark is drawn.
type style struct {
	char   byte
	colour string
	legend string
}

var (
	preparing = style{'.', "#c3cad4", "preparing"}
	unready   = style{'-', "#e9c46a", "not ready"}
	running   = style{'=', "#57ab7b", "running"}
	inHook    = style{'h', "#a58be0", "hook"}
	stopping  = style{'~', "#6ea8e6", "stopping"}
	waiting   = style{'_', "#f0b3ad", "waiting"}

	started   = style{'>', "#1a7f37", "start"}
	signalled = style{'T', "#0b5cad", "stop signal"}
	killed    = style{'K', "#cf222e", "SIGKILL"}
	exited    = style{'o', "#24292f", "exit 0"}
	crashed   = style{'x', "#cf222e", "other exit"}
	failure   = style{'!', "#bc4c00", "failure"}

	styles = []style{preparing, waiting, unready, running, inHook, stopping, started, signalled, killed, exited, crashed, failure}
)

// next returns the state that a step leaves its lane in, and its mark. The zero style is none.
func (l lane) next(was style, m lifecycle.Moment) (state, mark style) {
	up := running
	if c := l.container; c == nil || c.StartupProbe != nil || c.ReadinessProbe != nil {
		up = unready
	}
	switch m.Kind {
	case lifecycle.MomentQueued, lifecycle.MomentHeld, lifecycle.MomentBackOff:
		return waiting, mark
	case lifecycle.MomentAdmitted, lifecycle.MomentPull, lifecycle.MomentPulled:
		return preparing, mark
	case lifecycle.MomentSandbox:
		return unready, mark
	case lifecycle.MomentStarted:
		return up, started
	case lifecycle.MomentReady, lifecycle.MomentNotReady:
		if was == stopping || was == inHook {
			return was, mark
		} else if m.Kind == lifecycle.MomentReady {
			return running, mark
		}
		return unready, mark
	case lifecycle.MomentHook:
		return inHook, mark
	case lifecycle.MomentHookEnded:
		if m.Cause != "" {
			mark = failure
		}
		if m.Name == "preStop" {
			return running, mark // until its turn for the signal
		}
		return up, mark
	case lifecycle.MomentStop:
		return stopping, mark
	case lifecycle.MomentSignal:
		return stopping, signalled
	case lifecycle.MomentKill:
		return stopping, killed
	case lifecycle.MomentExited:
		if ExitCode(m) == 0 {
			return state, exited
		}
		return state, crashed
	case lifecycle.MomentFinished, lifecycle.MomentGone:
		return state, mark
	case lifecycle.MomentProbeFailed, lifecycle.MomentFailed, lifecycle.MomentSurvived:
		return was, failure
	default:
		return was, mark
	}
}

// segment is a state between two places on the axis, or a mark at one.
type segment struct {
	style
	lane, step int
	from, to   float64
}

// layout is a timeline on an axis of a given width.
type layout struct {
	at          []float64 // of each step, then of the end
	bars, marks []segment
	breaks      []float64 // where the axis skips a long time with no step
}

// maxGap is the longest time with no step that is drawn to scale.
const maxGap = time.Minute

// layOut gives each mark a little width of its own, so that steps a millisecond
// apart show in their order, and shares the rest out by time.
func (t *Timeline) layOut(width, markWidth float64) (l layout) {
	states, marks, marked := make([]style, len(t.Items)), make([]style, len(t.Items)), 0.0
	current := make([]style, len(t.lanes))
	for i, s := range t.Items {
		states[i], marks[i] = t.lanes[s.lane].next(current[s.lane], s.Moment)
		if current[s.lane] = states[i]; marks[i] != (style{}) {
			marked++
		}
	}
	gaps, shortened, total := t.gaps()
	markWidth = min(markWidth, 0.7*width/max(1, marked))
	x := 0.0
	for i, gap := range gaps {
		l.at = append(l.at, x)
		if marks[i] != (style{}) {
			l.marks = append(l.marks, segment{marks[i], t.Items[i].lane, i, x, x})
			x += markWidth
		}
		length := (width - markWidth*marked) * float64(gap) / float64(max(1, total))
		if shortened[i] {
			l.breaks = append(l.breaks, x+length/2)
		}
		x += length
	}
	l.at = append(l.at, width)

	open := make([]*segment, len(t.lanes))
	end := func(lane int, at float64, lost bool) {
		if bar := open[lane]; bar != nil && !lost {
			bar.to = at
			l.bars = append(l.bars, *bar)
		}
		open[lane] = nil
	}
	for i, s := range t.Items {
		if bar := open[s.lane]; bar != nil && bar.style == states[i] && s.Skipped == 0 {
			continue
		}
		if end(s.lane, l.at[i], s.Skipped > 0); states[i] != (style{}) {
			open[s.lane] = &segment{states[i], s.lane, i, l.at[i], 0}
		}
		if s.Kind == lifecycle.MomentStopped { // also those that were only waiting
			for lane := s.lane + 1; lane < len(t.lanes) && t.lanes[lane].container != nil; lane++ {
				end(lane, l.at[i], false)
			}
		}
	}
	for lane := range open {
		end(lane, width, false)
	}
	return l
}

// gaps returns the time after each step, with those over maxGap shortened to a share of the rest.
func (t *Timeline) gaps() (gaps []time.Duration, shortened []bool, total time.Duration) {
	breaks := 0
	for i, s := range t.Items {
		next := t.end
		if i+1 < len(t.Items) {
			next = t.Items[i+1].At
		}
		gap := next.Sub(s.At)
		if gaps, shortened = append(gaps, gap), append(shortened, gap > maxGap); gap > maxGap {
			breaks++
		} else {
			total += gap
		}
	}
	share := max(total/time.Duration(max(5, breaks)), time.Millisecond)
	for i := range gaps {
		if shortened[i] {
			gaps[i] = share
			total += share
		}
	}
	return gaps, shortened, total
}

// tick is a label on the axis.
type tick struct {
	at    float64
	label string
}

// ticks labels the first step, the pod's stop and then as many other steps as
// fit. A label begins at its place, and charWidth is the room for one character.
func (t *Timeline) ticks(l layout, charWidth float64) (ticks []tick) {
	try := func(at float64, label string) {
		for _, other := range ticks {
			if at < other.at+charWidth*float64(len(other.label)+3) && other.at < at+charWidth*float64(len(label)+3) {
				return
			}
		}
		ticks = append(ticks, tick{at, label})
	}
	last := len(t.Items) - 1
	try(0, t.offset(0))
	if t.end.After(t.Items[last].At) {
		try(l.at[last+1], "now")
	} else {
		try(l.at[last], t.offset(last))
	}
	for i, s := range t.Items {
		if s.Kind == lifecycle.MomentStop && s.Container == "" {
			try(l.at[i], t.offset(i))
		}
	}
	for i := range t.Items {
		try(l.at[i], t.offset(i))
	}
	return ticks
}

// legend lists the styles that are in use.
func (l layout) legend() (used []style) {
	seen := map[style]bool{}
	for _, segments := range [][]segment{l.bars, l.marks} {
		for _, p := range segments {
			seen[p.style] = true
		}
	}
	for _, k := range styles {
		if seen[k] {
			used = append(used, k)
		}
	}
	return used
}
