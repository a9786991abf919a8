package manifest

import (
	"reflect"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"podherd/agent/internal/desired/defaults"
	"podherd/agent/internal/desired/rbac"
	"podherd/agent/internal/source/manifest/schema"
	"podherd/lifecycle/podspec"
)

// sameAsUnset lists values that mean the same as leaving the field out, where
// that value is not the zero of the field's type. A pointer to zero is
// otherwise a request: runAsUser: 0, allowPrivilegeEscalation: false.
var sameAsUnset = map[string]reflect.Value{
	"PodSpec.dnsPolicy":                           reflect.ValueOf(v1.DNSClusterFirst),
	"PodSpec.schedulerName":                       reflect.ValueOf(v1.DefaultSchedulerName),
	"PodSpec.serviceAccountName":                  reflect.ValueOf("default"),
	"PodSpec.serviceAccount":                      reflect.ValueOf("default"),
	"PodSpec.enableServiceLinks":                  reflect.ValueOf(true),
	"PodSpec.preemptionPolicy":                    reflect.ValueOf(v1.PreemptLowerPriority),
	"PodSpec.priority":                            reflect.ValueOf(int32(0)),
	"PodSpec.hostUsers":                           reflect.ValueOf(true),
	"PodSpec.shareProcessNamespace":               reflect.ValueOf(false),
	"PodSpec.setHostnameAsFQDN":                   reflect.ValueOf(false),
	"PodSecurityContext.runAsNonRoot":             reflect.ValueOf(false),
	"PodSecurityContext.supplementalGroupsPolicy": reflect.ValueOf(v1.SupplementalGroupsPolicyMerge),
	"SecurityContext.privileged":                  reflect.ValueOf(false),
	"SecurityContext.readOnlyRootFilesystem":      reflect.ValueOf(false),
	"SecurityContext.allowPrivilegeEscalation":    reflect.ValueOf(true),
	"SecurityContext.procMount":                   reflect.ValueOf(v1.DefaultProcMount),
	"VolumeMount.mountPropagation":                reflect.ValueOf(v1.MountPropagationNone),
	"VolumeMount.recursiveReadOnly":               reflect.ValueOf(v1.RecursiveReadOnlyDisabled),
	"EmptyDirVolumeSource.mode":                   reflect.ValueOf(int32(0o777)),
	"HTTPGetAction.protocol":                      reflect.ValueOf(v1.HTTPProtocolHTTP1),
	"GRPCAction.mode":                             reflect.ValueOf(v1.GRPCProbeModePlaintext),
}

// emptyMeansUnset has the structs that only gather settings, so that an empty one asks
// for nothing. Others, such as emptyDir: {}, ask by being there.
var emptyMeansUnset = map[reflect.Type]bool{
	reflect.TypeFor[v1.PodSecurityContext]():            true,
	reflect.TypeFor[v1.SecurityContext]():               true,
	reflect.TypeFor[v1.Capabilities]():                  true,
	reflect.TypeFor[v1.SELinuxOptions]():                true,
	reflect.TypeFor[v1.WindowsSecurityContextOptions](): true,
	reflect.TypeFor[v1.ResourceRequirements]():          true,
	reflect.TypeFor[v1.Lifecycle]():                     true,
	reflect.TypeFor[v1.Affinity]():                      true,
	reflect.TypeFor[v1.NodeAffinity]():                  true,
	reflect.TypeFor[v1.PodAffinity]():                   true,
	reflect.TypeFor[v1.PodAntiAffinity]():               true,
	reflect.TypeFor[v1.PodDNSConfig]():                  true,
}

// dropNoOps zeroes everything under v that asks for nothing, so that what
// remains can be compared and checked.
func dropNoOps(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		if v.IsNil() {
			return
		}
		dropNoOps(v.Elem())
		if emptyMeansUnset[v.Type().Elem()] && v.Elem().IsZero() {
			v.SetZero()
		}
	case reflect.Slice, reflect.Map:
		if v.Len() == 0 {
			v.SetZero()
		} else if v.Kind() == reflect.Slice {
			for i := range v.Len() {
				dropNoOps(v.Index(i))
			}
		}
	case reflect.Struct:
		for _, f := range schema.Fields(v.Type()) {
			field := v.FieldByIndex(f.Index)
			if same, listed := sameAsUnset[f.ID]; listed && !field.IsZero() && reflect.Indirect(field).Equal(same) {
				field.SetZero()
			}
			dropNoOps(field)
		}
	}
}

// SameSpec reports whether two pods, both as written, ask for the same thing
// to run. Spelling out a default is no change, nor are labels and annotations.
func SameSpec(a, b *v1.Pod) bool {
	return equality.Semantic.DeepEqual(canonical(a), canonical(b))
}

// canonical returns the defaulted spec less everything that asks for nothing.
func canonical(written *v1.Pod) *v1.PodSpec {
	spec := &defaults.Pod(written).Spec
	// A container's runAsNonRoot: false matters only against the pod's true.
	if inherited := spec.SecurityContext.RunAsNonRoot; inherited == nil || !*inherited {
		for _, c := range podspec.Containers(spec) {
			if s := c.SecurityContext; s != nil && s.RunAsNonRoot != nil && !*s.RunAsNonRoot {
				s.RunAsNonRoot = nil
			}
		}
	}
	for _, c := range podspec.Containers(spec) {
		if s := c.SecurityContext; s != nil && isTrue(s.Privileged) {
			s.ProcMount = nil // nothing is masked either way
		}
	}
	if !isTrue(spec.AutomountServiceAccountToken) && rbac.AccountName(spec) == rbac.DefaultAccount {
		spec.AutomountServiceAccountToken = nil // such a pod usually has no token either way
	}
	dropNoOps(reflect.ValueOf(spec).Elem())
	return spec
}
