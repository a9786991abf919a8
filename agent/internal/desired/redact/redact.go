// Package redact hides the values of a pod's Secrets in text that its
// containers wrote. It only computes: read [New] first.
package redact

import (
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
)

const (
	hidden = "[secret]"
	// shortestSecret leaves alone values such as "1" and "yes": hiding those everywhere would give them away.
	shortestSecret = 4
)

// Redactor knows the values of one pod's Secrets.
type Redactor struct {
	values []string
	// Incomplete says that a Secret which the pod needs is missing, so its values are not known.
	Incomplete bool
}

// Secrets finds one of a pod's Secrets. It returns nil for one that does not exist, or is not known yet.
type Secrets func(pod *v1.Pod, name string) (secret *v1.Secret, known bool)

// New asks secret for each Secret that the pod uses.
func New(pod *v1.Pod, secret Secrets) Redactor {
	var r Redactor
	add := func(value string) {
		for line := range strings.Lines(value) {
			if line = strings.TrimSpace(line); len(line) >= shortestSecret {
				quoted := strconv.Quote(line) // as runc's errors have it
				r.values = append(r.values, line, quoted[1:len(quoted)-1])
			}
		}
	}
	seen := map[string]bool{}
	for _, use := range podspec.AllUses(&pod.Spec) {
		if use.Kind != "Secret" {
			continue
		}
		found, known := secret(pod, use.Name)
		if r.Incomplete = r.Incomplete || !known || found == nil && !use.Optional; found == nil || seen[use.Name] {
			continue
		}
		seen[use.Name] = true
		for _, value := range found.Data {
			add(string(value))
		}
		for _, value := range found.StringData {
			add(value)
		}
	}
	slices.Sort(r.values)
	r.values = slices.Compact(r.values)
	return r
}

// Hide covers every value in text, also where two overlap.
func (r Redactor) Hide(text string) string {
	var covered []bool
	for _, value := range r.values {
		for from, end := 0, 0; ; from++ {
			i := strings.Index(text[from:], value)
			if i < 0 {
				break
			}
			if covered == nil {
				covered = make([]bool, len(text))
			}
			from += i
			for end = max(end, from); end < from+len(value); end++ {
				covered[end] = true
			}
		}
	}
	if covered == nil {
		return text
	}
	var out strings.Builder
	for i := range len(text) {
		if !covered[i] {
			out.WriteByte(text[i])
		} else if i == 0 || !covered[i-1] {
			out.WriteString(hidden)
		}
	}
	return out.String()
}

// HideOrWithhold is Hide for text that must not be shown at all if a Secret is missing.
func (r Redactor) HideOrWithhold(text string) string {
	if r.Incomplete && text != "" {
		return "[not shown: it may hold values of a Secret that is gone]"
	}
	return r.Hide(text)
}
