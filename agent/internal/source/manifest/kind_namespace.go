package manifest

import (
	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/source/manifest/document"
)

// namespace reads the labels and annotations of a Namespace. Many files may declare the
// same one, and no pod depends on it. So it has no owner, and a mistake in it refuses no file.
func (p *parser) namespace(doc document.Document) {
	var written v1.Namespace
	own := &parser{file: p.file}
	if lines, errs := document.Decode(doc, &written); !own.add(errs) {
		r := &report{parser: own, lines: lines}
		r.name("metadata.name", written.Name, dnsLabel)
		validateLabels(r, "metadata.labels", written.Labels)
		validateAnnotations(r, "metadata.annotations", written.Annotations)
		if level := written.Labels[podSecurityLabel]; level != "" && level != "privileged" {
			(&report{parser: p, lines: lines}).warn("metadata.labels["+podSecurityLabel+"]", "the policy will not be enforced")
		}
	}
	for _, problem := range own.Errors {
		problem.Message += "; the Namespace is skipped"
		p.Warnings = append(p.Warnings, problem)
	}
	if len(own.Errors) == 0 {
		p.Namespaces = append(p.Namespaces, &written)
	}
}

const podSecurityLabel = "pod-security.kubernetes.io/enforce"
