package offline

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"podherd/internal/apitypes"
	"podherd/internal/sorting"
)

// Problems lists what is wrong with the key and the files, with one example of each kind.
func (s *Store) Problems() (problems []apitypes.LinkProblem) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.noKey != nil {
		problems = append(problems, apitypes.LinkProblem{
			Reason: "SecretsKeyMissing", Cause: fmt.Sprintf("no Secret or token is saved or loaded: %v", s.noKey),
			Fix: "put the key there; the agent looks every 5 s",
		})
	}
	found := map[string][]apitypes.LinkProblem{}
	for _, item := range sorting.Sorted(maps.Keys(s.items), func(a, b Item) int { return cmp.Compare(a.Name, b.Name) }) {
		if p, has := s.items[item].problem(item); has {
			found[p.Reason] = append(found[p.Reason], p)
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(found)) {
		first := found[reason][0]
		if more := len(found[reason]) - 1; more > 0 {
			first.Cause += fmt.Sprintf(" (and %d more like it)", more)
		}
		problems = append(problems, first)
	}
	return problems
}

func (h *held) problem(item Item) (_ apitypes.LinkProblem, has bool) {
	p := apitypes.LinkProblem{Cause: fmt.Sprintf("%s: %v", item.Name, h.fault)}
	switch {
	case h.unwritten != nil:
		p = apitypes.LinkProblem{
			Reason: "NotSaved", Cause: fmt.Sprintf("the saved copy of %s cannot be changed: %v", item.Name, h.unwritten),
			Fix: "check the disk; until then, a pod that needs it waits for the API server after a reboot",
		}
	case errors.Is(h.fault, errOtherKey) || errors.Is(h.fault, errNoKeyGiven):
		p.Reason, p.Fix = "SecretsKeyWrong", "give the agent the earlier key, or wait for the API server, whose answer replaces the copy"
	case h.fault != nil && !errors.Is(h.fault, errKeyFile):
		p.Reason, p.Fix = "SavedCopyDamaged", "wait for the API server, whose answer replaces the copy"
	}
	return p, p.Reason != ""
}
