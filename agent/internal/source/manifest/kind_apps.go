package manifest

import (
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"podherd/internal/labelselector"
)

// MaxPods bounds the pods that one workload may run at once, so that a typo cannot overload the agent.
const MaxPods = 5000

// checkTemplate checks a pod template as written, and returns its spec with the defaults.
func checkTemplate(r *report, path string, written *v1.PodTemplateSpec) *v1.PodSpec {
	validateLabels(r, path+".metadata.labels", written.Labels)
	validateAnnotations(r, path+".metadata.annotations", written.Annotations)
	validateRestartOnChange(r, path+".metadata.annotations", written.Annotations)
	return checkPodSpec(r, path+".spec", PodOf(written))
}

// checkLongRunningTemplate is checkTemplate for the kinds whose pods never end.
func checkLongRunningTemplate(r *report, written *v1.PodTemplateSpec, selector *metav1.LabelSelector) {
	spec := checkTemplate(r, "spec.template", written)
	if spec.RestartPolicy != v1.RestartPolicyAlways {
		r.fail("spec.template.spec.restartPolicy", "must be Always here; work that ends belongs in a Job")
	}
	if spec.ActiveDeadlineSeconds != nil {
		r.fail("spec.template.spec.activeDeadlineSeconds", "cannot be set here; work that ends belongs in a Job")
	}
	validateSelectorMatches(r, "spec.selector", selector, written.Labels)
}

func validateSelectorMatches(r *report, path string, selector *metav1.LabelSelector, template labels.Set) {
	switch s, err := labelselector.Parse(selector); {
	case err != nil:
		r.fail(path, "%v", err)
	case selector == nil || s.Empty():
		r.fail(path, "is required: give matchLabels with the labels of the template")
	case !s.Matches(template):
		r.fail(path, "%s does not match the template's labels (%s)", s, template)
	}
}

// validateIntOrPercent checks a number or a percentage, and reports whether it is zero.
func validateIntOrPercent(r *report, path string, value *intstr.IntOrString, maxPercent int) (zero bool) {
	if value.Type == intstr.Int {
		notNegative(r, path, &value.IntVal)
		return value.IntVal == 0
	}
	digits, isPercent := strings.CutSuffix(value.StrVal, "%")
	percent, err := strconv.ParseUint(digits, 10, 31)
	if !isPercent || err != nil || int(percent) > maxPercent {
		r.fail(path, "must be a number without quotes, or from 0%% to %d%%, not %q", maxPercent, value.StrVal)
		return false
	}
	return percent == 0
}

// validateRollingUpdate checks the rollingUpdate block of a defaulted strategy.
func validateRollingUpdate(r *report, path string, isRolling bool, surge, unavailable *intstr.IntOrString) {
	if !isRolling {
		r.fail(path, "can be set only when the type is RollingUpdate")
	} else if noSurge := surge == nil || validateIntOrPercent(r, path+".maxSurge", surge, 10000); validateIntOrPercent(r, path+".maxUnavailable", unavailable, 100) && noSurge {
		r.fail(path+".maxUnavailable", "cannot be 0 unless maxSurge is more: no pod could ever be replaced")
	}
}

func checkDeployment(r *report, written *appsv1.Deployment) {
	before := len(r.parser.Errors)
	spec := DeploymentSpec(written)
	validateMetadata(r, &written.ObjectMeta)
	checkLongRunningTemplate(r, &spec.Template, spec.Selector)
	between(r, "spec.replicas", *spec.Replicas, 0, MaxPods)
	checkSize(r, "spec.template.spec", &written.Spec.Template, nil, "spec.replicas", min(*spec.Replicas, MaxPods))
	notNegative(r, "spec.minReadySeconds", &spec.MinReadySeconds)
	notNegative(r, "spec.revisionHistoryLimit", spec.RevisionHistoryLimit)
	if *spec.ProgressDeadlineSeconds <= spec.MinReadySeconds {
		r.fail("spec.progressDeadlineSeconds", "%d must be more than minReadySeconds", *spec.ProgressDeadlineSeconds)
	}
	oneOf(r, "spec.strategy.type", &spec.Strategy.Type, "RollingUpdate", "Recreate")
	if rolling := spec.Strategy.RollingUpdate; rolling != nil {
		validateRollingUpdate(r, "spec.strategy.rollingUpdate", spec.Strategy.Type == "RollingUpdate", rolling.MaxSurge, rolling.MaxUnavailable)
	}
	checkFields(r, "spec", reflect.ValueOf(spec))
	if len(r.parser.Errors) == before {
		r.warnOf(RolloutHazards(spec))
	}
}

func checkStatefulSet(r *report, written *appsv1.StatefulSet) {
	spec := StatefulSetSpec(written)
	validateMetadata(r, &written.ObjectMeta)
	r.optionalName("spec.serviceName", spec.ServiceName, dnsLabel)
	between(r, "spec.replicas", *spec.Replicas, 0, MaxPods)
	notNegative(r, "spec.minReadySeconds", &spec.MinReadySeconds)
	notNegative(r, "spec.revisionHistoryLimit", spec.RevisionHistoryLimit)
	checkSize(r, "spec.template.spec", &written.Spec.Template, written.Spec.VolumeClaimTemplates, "spec.replicas", min(*spec.Replicas, MaxPods))
	last := int64(max(*spec.Replicas-1, 0))
	if spec.Ordinals != nil {
		between(r, "spec.ordinals.start", spec.Ordinals.Start, 0, math.MaxInt32-MaxPods)
		last += int64(spec.Ordinals.Start)
	}
	if name := written.Name + "-" + strconv.FormatInt(last, 10); written.Name != "" && len(dnsLabel.validate(name)) > 0 {
		r.fail("metadata.name", "would give a pod the host name %q: use %s", name, dnsLabel.rule)
	}
	oneOf(r, "spec.podManagementPolicy", &spec.PodManagementPolicy, "OrderedReady", "Parallel")
	oneOf(r, "spec.updateStrategy.type", &spec.UpdateStrategy.Type, "RollingUpdate", "OnDelete", "Recreate")
	if rolling := spec.UpdateStrategy.RollingUpdate; rolling != nil {
		validateRollingUpdate(r, "spec.updateStrategy.rollingUpdate", spec.UpdateStrategy.Type == "RollingUpdate", nil, rolling.MaxUnavailable)
		notNegative(r, "spec.updateStrategy.rollingUpdate.partition", rolling.Partition)
	}
	if policy := spec.PersistentVolumeClaimRetentionPolicy; policy != nil {
		const path = "spec.persistentVolumeClaimRetentionPolicy"
		oneOf(r, path+".whenDeleted", &policy.WhenDeleted, "", "Retain", "Delete")
		oneOf(r, path+".whenScaled", &policy.WhenScaled, "", "Retain", "Delete")
		if policy.WhenDeleted != "Delete" && policy.WhenScaled != "Delete" {
			spec.PersistentVolumeClaimRetentionPolicy = nil // it asks for what happens anyway
		}
	}
	names := map[string]string{}
	for i := range spec.VolumeClaimTemplates {
		claim, at := &spec.VolumeClaimTemplates[i], item("spec.volumeClaimTemplates", i)
		r.name(at+".metadata.name", claim.Name, dnsLabel)
		r.unique(names, at+".metadata.name", claim.Name)
		validateLabels(r, at+".metadata.labels", claim.Labels)
		validateClaimSpec(r, at+".spec", &claim.Spec)
		noteClaimSpec(r, at+".spec", &claim.Spec)
	}
	checkLongRunningTemplate(r, WithClaims(spec, written.Name+"-0"), spec.Selector)
	checkFields(r, "spec", reflect.ValueOf(spec))
}

// WithClaims returns a StatefulSet's template with a volume for each of one pod's claims.
func WithClaims(spec *appsv1.StatefulSetSpec, pod string) *v1.PodTemplateSpec {
	template := spec.Template
	template.Spec.Volumes = slices.Clone(template.Spec.Volumes)
	for _, claim := range spec.VolumeClaimTemplates {
		volume := v1.Volume{Name: claim.Name}
		volume.PersistentVolumeClaim = &v1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name + "-" + pod}
		if i := slices.IndexFunc(template.Spec.Volumes, func(v v1.Volume) bool { return v.Name == claim.Name }); i >= 0 {
			template.Spec.Volumes[i] = volume
		} else {
			template.Spec.Volumes = append(template.Spec.Volumes, volume)
		}
	}
	return &template
}

func checkDaemonSet(r *report, written *appsv1.DaemonSet) {
	spec, before := DaemonSetSpec(written), len(r.parser.Errors)
	validateMetadata(r, &written.ObjectMeta)
	checkLongRunningTemplate(r, &spec.Template, spec.Selector)
	notNegative(r, "spec.minReadySeconds", &spec.MinReadySeconds)
	notNegative(r, "spec.revisionHistoryLimit", spec.RevisionHistoryLimit)
	checkSize(r, "spec.template.spec", &written.Spec.Template, nil, "spec.template", 1)
	oneOf(r, "spec.updateStrategy.type", &spec.UpdateStrategy.Type, "RollingUpdate", "OnDelete")
	if rolling := spec.UpdateStrategy.RollingUpdate; rolling != nil && spec.UpdateStrategy.Type != "OnDelete" { // an exported one keeps the block
		validateRollingUpdate(r, "spec.updateStrategy.rollingUpdate", spec.UpdateStrategy.Type == "RollingUpdate", rolling.MaxSurge, rolling.MaxUnavailable)
	}
	checkFields(r, "spec", reflect.ValueOf(spec))
	if len(r.parser.Errors) == before {
		r.warnOf(DaemonSetHazards(spec))
	}
}
