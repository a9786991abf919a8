package manifest

import (
	"bytes"
	"slices"
	"strings"
	"unicode"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"podherd/internal/lazy"
)

// "podman kube generate" writes names that Kubernetes refuses. The rules here say which of them do no harm on one node.

// looseRule is a wider form of a nameRule.
type looseRule struct {
	strict nameRule
	allows func(string) bool
	rule   string // in place of the strict one's, if not empty
}

var (
	wordOfAnyLength = lazy.Regexp(`^[[:alnum:]]([\w.-]*[[:alnum:]])?$`)
	podmanWord      = lazy.Regexp(`^[[:alnum:]][\w.-]*$`)

	// A volume's name is its path on the host, less the slashes. Here it names a folder, which is made under a name with ".draft".
	volumeName = looseRule{dnsLabel, func(name string) bool {
		return len(name) <= 240 && isVisible(name) && !strings.Contains(name, "/") && strings.Trim(name, ".") != "" && !strings.HasSuffix(name, ".draft")
	}, `at most 240 bytes of visible text with no "/", not only dots, and not ending in ".draft"`}
	longLabelValue = looseRule{strict: labelValue, allows: func(value string) bool { return wordOfAnyLength().MatchString(value) }}
	longLabelKey   = looseRule{strict: labelKey, allows: func(key string) bool {
		prefix, name, prefixed := strings.Cut(key, "/")
		return wordOfAnyLength().MatchString(key) || prefixed && len(dnsSubdomain.validate(prefix)) == 0 && wordOfAnyLength().MatchString(name)
	}}
	// An annotation's key ends in a container's name or a path, even if it already has a prefix.
	annotationKey = looseRule{strict: labelKey, allows: func(key string) bool {
		return isVisible(key) && !strings.ContainsAny(key, ` ="`)
	}}

	// These would hide a slip in a file that a person wrote, so they are for podman's files only.
	podmanContainerName = looseRule{strict: dnsLabel, allows: func(name string) bool { return len(name) <= 100 && podmanWord().MatchString(name) }}
	podmanHostname      = looseRule{strict: dnsLabel, allows: func(name string) bool { return len(name) <= 63 && podmanWord().MatchString(name) }}
	podmanLabelValue    = looseRule{strict: labelValue, allows: isVisible} // a volume's labels are any text
)

// isFromPodman looks for the comment that podman puts at the top.
func isFromPodman(data []byte) bool { return bytes.Contains(data, []byte("# Created with podman-")) }

func isVisible(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) })
}

// looseName is name, with only a note for what the wider rule allows.
func (r *report) looseName(field, value string, s looseRule) {
	switch {
	case value == "" || len(s.strict.validate(value)) == 0:
		r.require(field, value)
	case s.allows(value):
		r.note(field, "%q works here, but Kubernetes would refuse it: it takes %s", value, s.strict.rule)
	case s.rule != "":
		r.fail(field, "%q is not valid: use %s", value, s.rule)
	default:
		r.name(field, value, s.strict)
	}
}

// podmanName is looseName in a file that podman wrote, and name in any other.
func (r *report) podmanName(field, value string, s looseRule) {
	if r.parser.fromPodman {
		r.looseName(field, value, s)
	} else {
		r.name(field, value, s.strict)
	}
}

// repeatsVolume reports whether a hostPath or a claim is already listed just so. podman lists one for each container that mounts it.
func repeatsVolume(volume, earlier v1.Volume) bool {
	return (volume.HostPath != nil || volume.PersistentVolumeClaim != nil) && equality.Semantic.DeepEqual(volume, earlier)
}

// portNameKey is what must be unique of a Service port's name. podman names a port by its number, for TCP and UDP alike.
func (r *report) portNameKey(field string, ports []v1.ServicePort, i int) string {
	port := ports[i]
	if r.parser.fromPodman && port.Name != "" && slices.ContainsFunc(ports[:i], func(p v1.ServicePort) bool { return p.Name == port.Name && p.Protocol != port.Protocol }) {
		r.note(field, "%q works here, but Kubernetes would refuse it: a port of another protocol has that name", port.Name)
		return port.Name + "/" + string(port.Protocol)
	}
	return port.Name
}
