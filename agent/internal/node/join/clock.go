package join

import (
	"fmt"
	"slices"
	"time"
)

// LatestTime is saved, or the start of the node's certificate if that is later. Both have certainly passed.
func (l *Link) LatestTime(saved time.Time) time.Time {
	if c := l.credential.Load().certificate; c != nil && c.NotBefore.After(saved) {
		return c.NotBefore
	}
	return saved
}

// WithClockBehind adds to the problems of a node that is cut off that its clock is before a time that it
// has seen, if so. A certificate that seems not valid yet is then an effect of that, and no fault of the server.
func WithClockBehind(problems []problem, latest, now time.Time) []problem {
	if latest.Sub(now) < notableClockError {
		return problems
	}
	p := problem{Reason: "ClockBehind", Fix: setClock, Cause: fmt.Sprintf(
		"this machine's clock says %s, but it has already seen %s", now.UTC().Format(time.RFC3339), latest.UTC().Format(time.RFC3339))}
	rest := slices.DeleteFunc(slices.Clone(problems), func(other problem) bool { return other.Reason == reasonClockOff && other.Broken })
	if p.Broken = len(rest) < len(problems); p.Broken {
		p.Cause += "; the node is cut off until the API server's certificate is valid by that clock"
	}
	return slices.Insert(rest, 0, p)
}
