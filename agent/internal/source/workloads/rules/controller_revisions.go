package rules

import (
	"encoding/json"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/source/manifest"
)

// emitRevision serves one version of a StatefulSet's or a DaemonSet's template. hashLabel differs between the two.
func (p *pass) emitRevision(rev *Revision, name, hashLabel string, template *v1.PodTemplateSpec) {
	// kubectl reads the data as a strategic merge patch of the workload.
	var patch struct {
		Spec struct {
			Template struct {
				v1.PodTemplateSpec `json:",inline"`
				Patch              string `json:"$patch"`
			} `json:"template"`
		} `json:"spec"`
	}
	patch.Spec.Template.PodTemplateSpec, patch.Spec.Template.Patch = manifest.DefaultedTemplate(template), "replace"

	served := &appsv1.ControllerRevision{Revision: rev.Number}
	served.Data.Raw, _ = json.Marshal(patch) // it was decoded from JSON
	ref := v1.ObjectReference{APIVersion: appsv1.SchemeGroupVersion.String(), Kind: "ControllerRevision", Namespace: p.r.Namespace, Name: name}
	served.TypeMeta, served.ObjectMeta = p.metadata(ref, rev.Created, with(template.Labels, hashLabel, rev.Hash), nil)
	catalog.Identify(served, rev.Created)
	if rev.Cause != "" {
		served.Annotations[changeCause] = rev.Cause
	}
	p.APIObjects = append(p.APIObjects, served)
}

func (p *pass) emitDaemonSetRevisions() {
	for _, rev := range p.r.Revisions {
		p.emitRevision(rev, fitName(p.r.Name, "-"+rev.Hash, 253), appsv1.DefaultDaemonSetUniqueLabelKey, &rev.Template)
	}
}

// emitRevisions takes out of each template the Service and the claims, which a revision has only so that their edits roll out.
func (s *statefulSetPass) emitRevisions() {
	for _, rev := range s.r.Revisions {
		template := rev.Template
		template.Spec.Subdomain, template.Spec.Volumes = "", slices.DeleteFunc(slices.Clone(template.Spec.Volumes), isFromClaimTemplate)
		s.emitRevision(rev, s.revisionName(rev.Hash), "controller.kubernetes.io/hash", &template)
	}
}
