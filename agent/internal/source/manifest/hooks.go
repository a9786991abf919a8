package manifest

import (
	"slices"
	"strconv"
	"strings"

	"podherd/agent/internal/source/manifest/document"
	"podherd/internal/apitypes"
)

// HookAnnotation is how "podherd apply" marks a Helm hook. The hook is held in its
// own file, where it is checked and does not load, and is started from a second file.
const HookAnnotation = "podherd/hook"

const (
	hookHeld    = "held"
	hookStarted = "started"
)

var (
	applyEvents    = []string{"pre-install", "post-install", "pre-upgrade", "post-upgrade"}
	skippedEvents  = []string{"test", "test-success", "test-failure", "pre-delete", "post-delete", "pre-rollback", "post-rollback"}
	deletePolicies = []string{"before-hook-creation", "hook-succeeded", "hook-failed"}
)

// hook is what an object's annotations say of it as a hook. It is zero for an ordinary object.
type hook struct {
	events   []string // those of applyEvents
	weight   int
	policies []string
	held     bool
	skipped  bool
}

// readHook reads as Helm does: a weight that is no number is 0, and an unknown event never comes.
func readHook(doc document.Document, head header, p *parser) (h hook) {
	var object struct {
		Metadata struct {
			Annotations struct {
				Events   string `json:"helm.sh/hook"`
				Weight   string `json:"helm.sh/hook-weight"`
				Policies string `json:"helm.sh/hook-delete-policy"`
				State    string `json:"podherd/hook"`
			} `json:"annotations"`
		} `json:"metadata"`
	}
	lines, _ := document.Peek(doc, &object) // the kind's loader reports these errors
	written, r := object.Metadata.Annotations, &report{parser: p, lines: lines}
	h.held = written.State == hookHeld
	events := splitList(written.Events)
	if len(events) == 0 {
		return h
	}
	for _, event := range events {
		if slices.Contains(applyEvents, event) {
			h.events = append(h.events, event)
		} else if !slices.Contains(skippedEvents, event) {
			r.warn(apitypes.HookField, "%q is no event of Helm's, so nothing runs for it%s", event, suggestion(event, slices.Concat(applyEvents, skippedEvents)))
		}
	}
	switch h.skipped = len(h.events) == 0; {
	case h.skipped:
		r.note(apitypes.HookField, "%s is skipped: %s%s", head.title(), strings.Join(events, " and "), apitypes.NeverRuns)
		return h
	case written.State == "":
		r.note(apitypes.HookField, `%s keeps its place as a hook only with "podherd apply"; in a file that is copied into the folder, it starts with the rest`, head.title())
	case h.held:
		r.note(apitypes.HookField, `%s is a hook, which "podherd apply" starts`, head.title())
	}
	if weight, err := strconv.Atoi(written.Weight); err == nil {
		h.weight = weight
	} else if written.Weight != "" {
		r.warn("metadata.annotations[helm.sh/hook-weight]", "%q is not a whole number, and counts as 0", written.Weight)
	}
	h.policies = splitList(written.Policies)
	for _, policy := range h.policies {
		if !slices.Contains(deletePolicies, policy) {
			r.warn("metadata.annotations[helm.sh/hook-delete-policy]", "%q is no policy of Helm's, and has no effect%s", policy, suggestion(policy, deletePolicies))
		}
	}
	return h
}

func splitList(text string) (words []string) {
	for word := range strings.SplitSeq(strings.ToLower(text), ",") {
		if word = strings.TrimSpace(word); word != "" {
			words = append(words, word)
		}
	}
	return words
}
