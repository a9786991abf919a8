package task

import (
	"cmp"
	"slices"

	"podherd/internal/sorting"
)

// Sharing says when pods share a shim. With the zero value, none do.
type Sharing struct {
	// UnsharedPods is how many pods must have a shim of their own before any shares.
	UnsharedPods int
	// PodsPerShim is the most pods that one shim takes.
	PodsPerShim int
	// Filling is how many shims may fill at a time. One of containerd 1.6 makes only one container at a time.
	Filling int
}

// applicant is a container that is about to be made.
type applicant struct {
	id       string
	program  string // its OCI runtime
	mayShare bool
	unshared bool // its pod has a shim of its own, or must get one
}

type shimState int

const (
	shimClosed   shimState = iota // it has ended, or may end at any moment
	shimStarting                  // its first container is being made
	shimOpen                      // it holds a task that nobody is deleting
)

// candidate is a shared shim as an applicant sees it.
type candidate struct {
	name, program string
	state         shimState
	silent        bool // it has lately failed to answer
	pods          int
	creating      int  // containers that are being made in it
	hasPod        bool // the applicant's pod is one of its pods
}

type verdict int

const (
	useOwnShim verdict = iota
	startShim          // a shared one, named after the applicant
	joinShim
	stayInShim // the pod is there already
	awaitShim  // ask again when one has started
	nameTaken  // an earlier try started a shim that is not yet cleaned up
	noRoom     // a full shim has its name, which any shim that it started would have too, and no other has room
)

// choose says where a container goes, given the number of pods with a shim of their own. The name is that of the shim to join or stay in.
func (s Sharing) choose(a applicant, unsharedPods int, shims []candidate) (verdict, string) {
	i := slices.IndexFunc(shims, func(c candidate) bool { return c.name == a.id })
	switch {
	case i < 0:
		return s.chooseAmong(a, unsharedPods, shims)
	case shims[i].state != shimOpen:
		return nameTaken, ""
	case shims[i].hasPod || shims[i].pods < s.PodsPerShim:
		return stayInShim, a.id
	}
	s.Filling, s.UnsharedPods = 1, 0
	if chosen, name := s.chooseAmong(a, unsharedPods, shims); chosen != useOwnShim && chosen != startShim {
		return chosen, name
	}
	return noRoom, ""
}

// chooseAmong is choose for a container that may start a shim.
func (s Sharing) chooseAmong(a applicant, unsharedPods int, shims []candidate) (verdict, string) {
	if a.unshared {
		return useOwnShim, ""
	}
	var filling int
	var open []candidate
	for _, c := range shims {
		switch {
		case c.program != a.program || c.state == shimClosed:
		case c.hasPod && c.state == shimOpen:
			return stayInShim, c.name
		case !c.silent && c.pods < s.PodsPerShim:
			if filling++; c.state == shimOpen {
				open = append(open, c)
			}
		}
	}
	if !a.mayShare || s.PodsPerShim <= 1 || unsharedPods < s.UnsharedPods {
		return useOwnShim, ""
	}
	// The fullest comes first among the idle, so that the others can empty and end.
	sorting.Sort(open, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.creating, b.creating), cmp.Compare(b.pods, a.pods), cmp.Compare(a.name, b.name))
	})
	mayStart := filling < max(1, s.Filling)
	switch {
	case len(open) > 0 && (open[0].creating == 0 || !mayStart):
		return joinShim, open[0].name
	case mayStart:
		return startShim, a.id
	}
	return awaitShim, ""
}
