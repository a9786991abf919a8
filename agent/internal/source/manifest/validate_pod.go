package manifest

import (
	"fmt"
	"maps"
	"math"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"podherd/agent/internal/source/manifest/schema"
)

var (
	dnsLabel     = nameRule{validation.IsDNS1123Label, `at most 63 lower-case letters, digits and "-", with a letter or digit at each end`}
	dnsSubdomain = nameRule{validation.IsDNS1123Subdomain, `at most 253 lower-case letters, digits, "-" and ".", with a letter or digit at each end`}
	labelValue   = nameRule{validation.IsValidLabelValue, `at most 63 letters, digits, "-", "_" and ".", with a letter or digit at each end`}
	labelKey     = nameRule{validation.IsQualifiedName, labelValue.rule + `, after an optional prefix such as "example.com/"`}
	portName     = nameRule{validation.IsValidPortName, `at most 15 lower-case letters, digits and single inner "-", with at least one letter`}
	envName      = nameRule{validation.IsRelaxedEnvVarName, `printable ASCII without "="`}
	headerName   = nameRule{validation.IsHTTPHeaderName, `letters, digits and "-"`}
	dataKey      = nameRule{validation.IsConfigMapKey, `at most 253 letters, digits, "-", "_" and "."`}
)

func validateMetadata(r *report, meta *metav1.ObjectMeta) {
	validateNamedMetadata(r, meta, dnsSubdomain)
}

func validateNamedMetadata(r *report, meta *metav1.ObjectMeta, name nameRule) {
	if meta.Name == "" && meta.GenerateName != "" {
		r.fail("metadata.generateName", "a file needs a fixed name; use metadata.name")
	} else {
		r.name("metadata.name", meta.Name, name)
	}
	r.optionalName("metadata.namespace", meta.Namespace, dnsLabel)
	validateLabels(r, "metadata.labels", meta.Labels)
	validateAnnotations(r, "metadata.annotations", meta.Annotations)
	if len(meta.Finalizers) > 0 {
		r.note("metadata.finalizers", "has no effect: the object goes when its file does")
	}
	if len(meta.OwnerReferences) > 0 {
		r.note("metadata.ownerReferences", "has no effect: the object belongs to its file")
	}
}

func validateAnnotations(r *report, path string, annotations map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		r.looseName(path+"["+key+"]", strings.ToLower(key), annotationKey)
	}
	if err := apivalidation.ValidateAnnotationsSize(annotations); err != nil {
		r.fail(path, "%v", err)
	}
}

func validateLabels(r *report, path string, labels map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		field, valueRule := path+"["+key+"]", longLabelValue
		if r.parser.fromPodman {
			valueRule = podmanLabelValue
		}
		if r.looseName(field, key, longLabelKey); labels[key] != "" {
			r.looseName(field, labels[key], valueRule)
		}
	}
}

// validateSpec checks a defaulted spec by Kubernetes' rules, whether or not
// podherd honours the fields.
func validateSpec(r *report, path string, spec *v1.PodSpec) {
	oneOf(r, path+".restartPolicy", &spec.RestartPolicy, "Always", "OnFailure", "Never")
	if spec.ActiveDeadlineSeconds != nil {
		between(r, path+".activeDeadlineSeconds", *spec.ActiveDeadlineSeconds, 1, math.MaxInt32)
	}
	// The bound keeps every sum of durations far from overflow.
	between(r, path+".terminationGracePeriodSeconds", *spec.TerminationGracePeriodSeconds, 0, math.MaxInt32)
	if spec.Hostname != "" && spec.Subdomain == "" { // with a subdomain, it is part of a name in DNS
		r.podmanName(path+".hostname", spec.Hostname, podmanHostname)
	} else {
		r.optionalName(path+".hostname", spec.Hostname, dnsLabel)
	}
	r.optionalName(path+".subdomain", spec.Subdomain, dnsLabel)
	r.optionalName(path+".serviceAccountName", spec.ServiceAccountName, dnsSubdomain)
	r.optionalName(path+".priorityClassName", spec.PriorityClassName, dnsSubdomain)
	validateLabels(r, path+".nodeSelector", spec.NodeSelector)
	if spec.OS != nil && spec.OS.Name != v1.Linux {
		r.fail(path+".os.name", "must be linux, not %q", spec.OS.Name)
	}
	for i, gate := range spec.ReadinessGates {
		r.name(item(path+".readinessGates", i)+".conditionType", string(gate.ConditionType), labelKey)
	}
	if spec.HostPID && isTrue(spec.ShareProcessNamespace) {
		r.fail(path+".shareProcessNamespace", "cannot be used together with hostPID")
	}
	if spec.Resources != nil {
		validateResources(r, path+".resources", spec.Resources)
		validatePodResources(r, path, spec)
	}
	validateDNS(r, path, spec)
	validateHostname(r, path, spec)
	validatePlacement(r, path, spec)
	validatePodSecurity(r, path+".securityContext", spec)
	validateContainers(r, path, spec, validateVolumes(r, path+".volumes", spec.Volumes))
}

func validateHostname(r *report, path string, spec *v1.PodSpec) {
	if spec.HostnameOverride == nil {
		return
	}
	const longest = 64
	r.name(path+".hostnameOverride", *spec.HostnameOverride, dnsSubdomain)
	atMost(r, path+".hostnameOverride", len(*spec.HostnameOverride), longest, "characters")
	if spec.HostNetwork || isTrue(spec.SetHostnameAsFQDN) {
		r.fail(path+".hostnameOverride", "cannot be used together with hostNetwork or setHostnameAsFQDN")
	}
}

func validateDNS(r *report, path string, spec *v1.PodSpec) {
	oneOf(r, path+".dnsPolicy", &spec.DNSPolicy, "ClusterFirst", "ClusterFirstWithHostNet", "Default", "None")
	for i, alias := range spec.HostAliases {
		at := item(path+".hostAliases", i)
		validateIP(r, at+".ip", alias.IP)
		for j, name := range alias.Hostnames {
			r.name(item(at+".hostnames", j), name, dnsSubdomain)
		}
	}
	config := spec.DNSConfig
	if spec.DNSPolicy == v1.DNSNone && (config == nil || len(config.Nameservers) == 0) {
		r.fail(path+".dnsPolicy", "None needs at least one of dnsConfig.nameservers")
	}
	if config == nil {
		return
	}
	path += ".dnsConfig"
	atMost(r, path+".nameservers", len(config.Nameservers), 3, "entries")
	atMost(r, path+".searches", len(config.Searches), 32, "entries")
	atMost(r, path+".searches", len(strings.Join(config.Searches, " ")), 2048, "characters")
	for i, server := range config.Nameservers {
		validateIP(r, item(path+".nameservers", i), server)
	}
	for i, search := range config.Searches {
		if search != "." {
			r.name(item(path+".searches", i), strings.TrimSuffix(search, "."), nameRule{validation.IsDNS1123SubdomainWithUnderscore, dnsSubdomain.rule})
		}
	}
	for i, option := range config.Options {
		at := item(path+".options", i)
		r.require(at+".name", option.Name)
		if hasSpace(option.Name) || option.Value != nil && hasSpace(*option.Value) {
			r.fail(at, "cannot contain spaces or line breaks")
		}
	}
}

func hasSpace(text string) bool {
	return strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' })
}

func validateIP(r *report, path, text string) {
	if addr, err := netip.ParseAddr(text); err != nil || addr.Zone() != "" {
		r.fail(path, "%q is not an IP address", text)
	}
}

func isTrue(flag *bool) bool { return flag != nil && *flag }

// exactlyOne checks a struct whose pointer fields are alternatives.
func exactlyOne[T any](r *report, path string, union *T) {
	var all, set []string
	for _, f := range schema.Fields(reflect.TypeFor[T]()) {
		if f.Type.Kind() != reflect.Pointer {
			continue
		}
		all = append(all, f.Name)
		if !reflect.ValueOf(union).Elem().FieldByIndex(f.Index).IsNil() {
			set = append(set, f.Name)
		}
	}
	if len(set) == 0 {
		r.fail(path, "needs one of %s", strings.Join(all, ", "))
	} else if len(set) > 1 {
		r.fail(fmt.Sprintf("%s.%s", path, set[1]), "cannot be used together with %s; keep one", set[0])
	}
}
