package manifest

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/desired/defaults"
	"podherd/lifecycle/podspec"
)

const podWaits = "the pod will not start"

// checkPod checks what a pod, or a workload's template, names.
func (f *folder) checkPod(o *located) {
	spec := &o.pod.Spec
	if set, ok := o.Value.(*appsv1.StatefulSet); ok {
		f.checkStatefulSet(o, set)
	}
	for _, use := range podspec.Uses(spec) {
		f.checkUse(o, use)
	}
	for i, volume := range spec.Volumes {
		if volume.Ephemeral != nil {
			claim := &v1.PersistentVolumeClaim{Spec: volume.Ephemeral.VolumeClaimTemplate.Spec}
			claim.Namespace, claim.Name = o.pod.Namespace, o.Value.GetName()+"-"+volume.Name
			f.checkClaim(o, item(o.template+"spec.volumes", i)+".ephemeral.volumeClaimTemplate.spec", claim)
		}
	}
	f.checkPullSecrets(o, o.template+"spec.imagePullSecrets", spec.ImagePullSecrets)
	if name := spec.PriorityClassName; name != "" && !isBuiltInPriorityClass(name) && spec.Priority == nil { // an exported pod carries its value
		f.find(o, o.template+"spec.priorityClassName", "PriorityClass", "", name, podWaits)
	}
	if name := spec.RuntimeClassName; name != nil {
		f.find(o, o.template+"spec.runtimeClassName", "RuntimeClass", "", *name, podWaits)
	}
	if spec.Subdomain != "" {
		f.find(o, o.template+"spec.subdomain", "Service", o.pod.Namespace, spec.Subdomain, "other pods cannot look this one up by name")
	}
	f.checkSubPaths(o)
	f.checkHostPorts(o)
}

func (f *folder) checkPullSecrets(o *located, list string, refs []v1.LocalObjectReference) {
	for i, ref := range refs {
		if ref.Name == "" { // charts often leave an empty one
			continue
		}
		const effect = "images are pulled without its registry credentials"
		field := item(list, i) + ".name"
		secret, _ := f.find(o, field, "Secret", o.Value.GetNamespace(), ref.Name, effect).(*v1.Secret)
		if secret != nil && secret.Type != v1.SecretTypeDockerConfigJson && secret.Type != v1.SecretTypeDockercfg {
			o.warn(field, "Secret %q has the type %s, not %s, so %s", ref.Name, secret.Type, v1.SecretTypeDockerConfigJson, effect)
		}
	}
}

func (f *folder) checkUse(o *located, use podspec.Use) {
	if use.Optional || use.Kind == "ConfigMap" && use.Name == defaults.RootCA {
		return
	}
	// A volume's keys are items beside its name, and a variable's one key is below the reference.
	name, keyField := o.template+use.Field, func(i int) string {
		return item(o.template+use.Field[:strings.LastIndexByte(use.Field, '.')]+".items", i) + ".key"
	}
	if strings.HasSuffix(use.Field, "KeyRef") {
		name, keyField = name+".name", func(int) string { return o.template + use.Field + ".key" }
	}
	keys, known := keysOf(f.find(o, name, use.Kind, o.pod.Namespace, use.Name, podWaits))
	for i, key := range use.Keys {
		if known && !slices.Contains(keys, key) && !o.isFull() {
			o.warn(keyField(i), "%s %q has no key %q, so %s%s", use.Kind, use.Name, key, podWaits, suggestKey(key, keys))
		}
	}
}

// keysOf returns the sorted keys of a ConfigMap or a Secret.
func keysOf(object catalog.Object) (keys []string, ok bool) {
	switch o := object.(type) {
	case *v1.ConfigMap:
		keys = slices.AppendSeq(slices.Collect(maps.Keys(o.Data)), maps.Keys(o.BinaryData))
	case *v1.Secret:
		keys = slices.Collect(maps.Keys(o.Data))
	default:
		return nil, false
	}
	slices.Sort(keys)
	return keys, true
}

func suggestKey(key string, keys []string) string {
	if meant := suggestion(key, keys); meant != "" || len(keys) == 0 {
		return meant
	}
	return "; it has " + strings.Join(keys, ", ")
}

func (f *folder) checkStatefulSet(o *located, set *appsv1.StatefulSet) {
	pods := podNames(set)
	for i, claim := range set.Spec.VolumeClaimTemplates {
		if j := slices.IndexFunc(o.pod.Spec.Volumes, func(v v1.Volume) bool { return v.Name == claim.Name }); j >= 0 {
			o.pod.Spec.Volumes[j].VolumeSource = v1.VolumeSource{} // the claim takes its place
		}
		if len(pods) > 0 {
			claim.Namespace, claim.Name = set.Namespace, claim.Name+"-"+pods[0]
			if f.lookup("PersistentVolumeClaim", claim.Namespace, claim.Name) == nil {
				f.checkClaim(o, item("spec.volumeClaimTemplates", i)+".spec", &claim)
			}
		}
	}
	for _, name := range pods {
		if other := f.byKey[key("Pod", set.Namespace, name)]; other != nil {
			o.warn("metadata.name", "one of its pods has the name of %s, and only one of them can run; rename either", other.title(""))
		}
	}
	if name := set.Spec.ServiceName; name != "" {
		const effect = "its pods cannot be looked up by their own names"
		service, _ := f.find(o, "spec.serviceName", "Service", set.Namespace, name, effect).(*v1.Service)
		if service != nil && !selectsAnyOf(service, o) {
			o.warn("spec.serviceName", "Service %q does not select this StatefulSet's pods, so %s", name, effect)
		}
	}
}

func podNames(set *appsv1.StatefulSet) (names []string) {
	spec, first := StatefulSetSpec(set), 0
	if spec.Ordinals != nil {
		first = int(spec.Ordinals.Start)
	}
	for i := range int(*spec.Replicas) {
		names = append(names, set.Name+"-"+strconv.Itoa(first+i))
	}
	return names
}

// claimsMadeBy returns the names of the claims that an object brings with it, which other pods may mount too.
func claimsMadeBy(object catalog.Object) (names []string) {
	switch o := object.(type) {
	case *appsv1.StatefulSet:
		for _, pod := range podNames(o) {
			for _, claim := range o.Spec.VolumeClaimTemplates {
				names = append(names, claim.Name+"-"+pod)
			}
		}
	case *v1.Pod:
		for _, volume := range o.Spec.Volumes {
			if volume.Ephemeral != nil {
				names = append(names, o.Name+"-"+volume.Name)
			}
		}
	}
	return names
}

func (f *folder) checkClaim(o *located, at string, claim *v1.PersistentVolumeClaim) {
	if name := claim.Spec.VolumeName; name != "" {
		if at += ".volumeName"; f.find(o, at, "PersistentVolume", "", name, "the claim stays Pending") == nil {
			return
		}
	}
	if err := f.WhyUnbound(claim, f.claims, f.volumes); err != nil {
		f.missing(o, at, "with these files the claim stays Pending: %v", err)
	}
}
