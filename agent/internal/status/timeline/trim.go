package timeline

import "podherd/lifecycle"

// What is kept of each container's moments, and of the pod's own. Each has its
// own allowance, so that one container's trouble costs the others nothing.
const (
	keepFirst = 16
	keepLast  = 24
	// keepStop are those from the pod's latest stop on.
	keepStop = 12
	// keepExit are those that lead up to the latest exit.
	keepExit = 8
)

// trim bounds a timeline, and counts what it drops in the next moment of the same container.
func trim(moments []lifecycle.Moment) []lifecycle.Moment {
	byContainer, stop := map[string][]int{}, len(moments)
	for i, m := range moments {
		byContainer[m.Container] = append(byContainer[m.Container], i)
		if m.Kind == lifecycle.MomentStop && m.Container == "" {
			stop = i
		}
	}
	keep := make([]bool, len(moments))
	for _, indexes := range byContainer {
		start, exit := -1, -1
		for n, i := range indexes {
			switch moments[i].Kind {
			case lifecycle.MomentStarted:
				start = n
			case lifecycle.MomentExited:
				exit = n
			default:
			}
		}
		sinceStop, skipped := 0, 0
		for n, i := range indexes {
			if i >= stop {
				sinceStop++
			}
			keep[i] = n < keepFirst || n >= len(indexes)-keepLast || i >= stop && sinceStop <= keepStop ||
				n <= exit && n > exit-keepExit || n == start
			if skipped += moments[i].Skipped; keep[i] {
				moments[i].Skipped, skipped = skipped, 0
			} else {
				skipped++
			}
		}
	}
	kept := make([]lifecycle.Moment, 0, len(moments))
	for i, m := range moments {
		if keep[i] {
			kept = append(kept, m)
		}
	}
	return kept
}
