package timeline

import (
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle"
	"podherd/lifecycle/podspec"
)

const (
	hidden = "[secret]"
	// shortestSecret leaves alone values such as "1" and "yes": hiding those everywhere would give them away.
	shortestSecret = 4
	lineBytes      = 300
)

// Veil hides the values of a pod's Secrets in text that its containers wrote.
type Veil struct {
	values []string
	// Torn says that a Secret which the pod needs is missing, so its values are not known.
	Torn bool
}

// NewVeil asks secret for each Secret that the pod uses; nil means that there is none.
func NewVeil(pod *v1.Pod, secret func(namespace, name string) *v1.Secret) Veil {
	var v Veil
	add := func(value string) {
		for line := range strings.Lines(value) {
			if line = strings.TrimSpace(line); len(line) >= shortestSecret {
				quoted := strconv.Quote(line) // as runc's errors have it
				v.values = append(v.values, line, quoted[1:len(quoted)-1])
			}
		}
	}
	seen := map[string]bool{}
	for _, use := range podspec.Uses(&pod.Spec) {
		if use.Kind != "Secret" {
			continue
		}
		found := secret(pod.Namespace, use.Name)
		if v.Torn = v.Torn || found == nil && !use.Optional; found == nil || seen[use.Name] {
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
	slices.Sort(v.values)
	v.values = slices.Compact(v.values)
	return v
}

// Hide covers every value in text, also where two overlap.
func (v Veil) Hide(text string) string {
	var covered []bool
	for _, value := range v.values {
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

// Quote is Hide for text that must not be shown at all if the veil is torn.
func (v Veil) Quote(text string) string {
	if v.Torn && text != "" {
		return "[not shown: it may hold values of a Secret that is gone]"
	}
	return v.Hide(text)
}

// Quotes reports whether a moment's detail may be a container's own words.
func Quotes(m lifecycle.Moment) bool {
	return m.Detail != "" && m.Container != "" && slices.Contains([]lifecycle.MomentKind{
		lifecycle.MomentHookEnded, lifecycle.MomentProbeFailed, lifecycle.MomentStop, lifecycle.MomentExited,
	}, m.Kind)
}

// Lines splits output into lines that are short and hold no secret.
func (v Veil) Lines(output string) (lines []string) {
	for line := range strings.Lines(v.Hide(output)) {
		lines = append(lines, clip(strings.TrimRight(line, "\r\n"), lineBytes))
	}
	return lines
}
