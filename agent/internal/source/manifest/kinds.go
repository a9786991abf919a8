package manifest

import (
	"maps"
	"slices"
	"strings"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/source/manifest/document"
	"podherd/agent/internal/source/manifest/schema"
)

// kind says what becomes of objects of one kind. With neither a loader nor a
// reason to skip them, they are refused.
type kind struct {
	apiVersion    string
	loader        *loader
	skip          string
	warn          bool // skipping them gives a warning, not a note
	clusterScoped bool // its objects have no namespace
	// declare takes the place of a loader, for a kind that yields no [Object].
	declare func(*parser, document.Document)
	// skipsRetired keeps a file loading that has the kind in a retired apiVersion.
	skipsRetired bool
	// repeatable kinds may have an object defined more than once, as charts do. One definition counts.
	repeatable bool
}

const (
	noMeaning     = "it has no meaning on one node"
	fixedAPI      = "the API cannot be extended"
	useDeployment = "write it as a Deployment"
	rbacV1        = "rbac.authorization.k8s.io/v1"
	admission     = "admissionregistration.k8s.io/v1"
)

var kinds = map[string]kind{
	"Pod":                   {apiVersion: "v1", loader: loaderOf(checkPod)},
	"ConfigMap":             {apiVersion: "v1", loader: loaderOf(checkConfigMap)},
	"Service":               {apiVersion: "v1", loader: loaderOf(checkService)},
	"Secret":                {apiVersion: "v1", loader: loaderOf(checkSecret)},
	"PersistentVolumeClaim": {apiVersion: "v1", loader: loaderOf(checkClaim)},
	"PersistentVolume":      {apiVersion: "v1", loader: loaderOf(checkPersistentVolume), clusterScoped: true},
	"PriorityClass":         {apiVersion: "scheduling.k8s.io/v1", loader: loaderOf(checkPriorityClass), clusterScoped: true},
	"RuntimeClass":          {apiVersion: "node.k8s.io/v1", loader: loaderOf(checkRuntimeClass), clusterScoped: true},

	"Namespace":    {apiVersion: "v1", declare: (*parser).namespace, clusterScoped: true},
	"Ingress":      {apiVersion: "networking.k8s.io/v1", loader: loaderOf(checkIngress), skipsRetired: true, repeatable: true},
	"IngressClass": {apiVersion: "networking.k8s.io/v1", loader: loaderOf(checkIngressClass), skipsRetired: true, repeatable: true, clusterScoped: true},

	"ServiceAccount":     {apiVersion: "v1", loader: loaderOf(checkServiceAccount), repeatable: true},
	"Role":               {apiVersion: rbacV1, loader: loaderOf(checkRole), skipsRetired: true, repeatable: true},
	"RoleBinding":        {apiVersion: rbacV1, loader: loaderOf(checkRoleBinding), skipsRetired: true, repeatable: true},
	"ClusterRole":        {apiVersion: rbacV1, loader: loaderOf(checkClusterRole), skipsRetired: true, repeatable: true, clusterScoped: true},
	"ClusterRoleBinding": {apiVersion: rbacV1, loader: loaderOf(checkClusterRoleBinding), skipsRetired: true, repeatable: true, clusterScoped: true},

	"ReplicationController": {apiVersion: "v1"},
	"Deployment":            {apiVersion: "apps/v1", loader: loaderOf(checkDeployment)},
	"ReplicaSet":            {apiVersion: "apps/v1"},
	"StatefulSet":           {apiVersion: "apps/v1", loader: loaderOf(checkStatefulSet)},
	"DaemonSet":             {apiVersion: "apps/v1", loader: loaderOf(checkDaemonSet)},
	"Job":                   {apiVersion: "batch/v1", loader: loaderOf(checkJob)},
	"CronJob":               {apiVersion: "batch/v1", loader: loaderOf(checkCronJob)},

	"APIService":                       {apiVersion: "apiregistration.k8s.io/v1", skip: fixedAPI},
	"CustomResourceDefinition":         {apiVersion: "apiextensions.k8s.io/v1", skip: fixedAPI},
	"MutatingWebhookConfiguration":     {apiVersion: admission, skip: "the webhook will not be called", warn: true},
	"ValidatingWebhookConfiguration":   {apiVersion: admission, skip: "the webhook will not be called", warn: true},
	"ValidatingAdmissionPolicy":        {apiVersion: admission, skip: "the policy will not be enforced", warn: true},
	"ValidatingAdmissionPolicyBinding": {apiVersion: admission, skip: "the policy will not be enforced", warn: true},
	"PodSecurityPolicy":                {apiVersion: "policy/v1beta1", skip: "the policy will not be enforced", warn: true},
	"HorizontalPodAutoscaler":          {apiVersion: "autoscaling/v2", skip: "nothing will be scaled"},
	"PodDisruptionBudget":              {apiVersion: "policy/v1", skip: noMeaning},
	"Node":                             {apiVersion: "v1", skip: noMeaning},
	"Event":                            {apiVersion: "v1", skip: noMeaning},
	"PodTemplate":                      {apiVersion: "v1", skip: "no pod will be made from it"},
	"Lease":                            {apiVersion: "coordination.k8s.io/v1", skip: noMeaning},
	"StorageClass":                     {apiVersion: "storage.k8s.io/v1", skip: "its provisioner will not be called"},
	"CSIDriver":                        {apiVersion: "storage.k8s.io/v1", skip: "the driver will not be called", warn: true},
	"ResourceQuota":                    {apiVersion: "v1", skip: "the quota will not be enforced", warn: true},
	"LimitRange":                       {apiVersion: "v1", skip: "its limits and defaults will not be applied", warn: true},
	"Endpoints":                        {apiVersion: "v1", skip: "no traffic will be sent to these addresses", warn: true},
	"EndpointSlice":                    {apiVersion: "discovery.k8s.io/v1", skip: "no traffic will be sent to these addresses", warn: true},
	"NetworkPolicy":                    {apiVersion: "networking.k8s.io/v1", skip: "traffic to and from pods will not be restricted", warn: true},
}

// removedAPIVersions are those that Kubernetes once served for the kinds above.
var removedAPIVersions = []string{
	"extensions/v1beta1", "apps/v1beta1", "apps/v1beta2", "batch/v1beta1", "batch/v2alpha1",
	"policy/v1beta1", "autoscaling/v2beta1", "autoscaling/v2beta2", "networking.k8s.io/v1beta1",
	"rbac.authorization.k8s.io/v1alpha1", "rbac.authorization.k8s.io/v1beta1", "storage.k8s.io/v1beta1",
	"scheduling.k8s.io/v1alpha1", "scheduling.k8s.io/v1beta1", "apiextensions.k8s.io/v1beta1",
	"admissionregistration.k8s.io/v1beta1", "apiregistration.k8s.io/v1beta1", "node.k8s.io/v1alpha1", "node.k8s.io/v1beta1",
	"v1beta1", "v1beta2", "v1beta3",
}

// loader decodes and checks the objects of one kind.
type loader struct {
	empty func() catalog.Object
	load  func(document.Document, *parser) catalog.Object // nil if it cannot be decoded
}

func loaderOf[T any, P interface {
	*T
	catalog.Object
}](check func(*report, P)) *loader {
	return &loader{
		empty: func() catalog.Object { return P(new(T)) },
		load: func(doc document.Document, p *parser) catalog.Object {
			value := new(T)
			lines, errs := document.Decode(doc, value)
			if p.add(errs) {
				return nil
			}
			p.lines = lines
			check(&report{parser: p, lines: lines}, value)
			return P(value)
		},
	}
}

func isList(name string) bool {
	of, cut := strings.CutSuffix(name, "List")
	_, known := kinds[of]
	return cut && (of == "" || known)
}

// loaderFor returns the loader for an object, or reports why there is none.
func loaderFor(head header, r *report) *loader {
	k, known := kinds[head.Kind]
	group, _, _ := strings.Cut(head.APIVersion, "/")
	isRemoved := slices.Contains(removedAPIVersions, head.APIVersion)
	custom := strings.Contains(group, ".") && !strings.HasPrefix(k.apiVersion, group+"/")
	if !known && kinds[schema.Closest(head.Kind, slices.Sorted(maps.Keys(kinds)))].apiVersion == head.APIVersion {
		custom = false // a typo in one of Kubernetes' own groups
	}
	switch {
	case head.Kind == "" && head.APIVersion == "":
		r.fail("", notAnObject+`it has no "apiVersion" and no "kind"; if the file is no manifest, `+listIt)
	case group == kustomizeGroup:
		r.warn("kind", "%s is skipped: %s", head.title(), renderKustom)
	case head.Kind == "Kustomization" && head.APIVersion == "":
		r.fail("kind", "this is kustomize's input; %s", renderKustom)
	case head.Kind == "":
		r.fail("kind", `is required, as in "kind: Pod"; keys are case-sensitive`)
	case head.APIVersion == "" && known:
		r.fail("apiVersion", `is required: write "apiVersion: %s"; keys are case-sensitive`, k.apiVersion)
	case custom && (!known || !isRemoved):
		r.warn("kind", "%s is skipped: nothing on this node acts on objects of %s, so what it asks for will not happen", head.title(), group)
	case !known && schema.Closest(head.Kind, []string{"List"}) != "":
		r.fail("kind", `unknown kind %q; did you mean "List"?`, head.Kind)
	case !known:
		r.fail("kind", "unknown kind %q%s", head.Kind, suggestion(head.Kind, slices.Sorted(maps.Keys(kinds))))
	case k.declare != nil: // the caller sees to it
	case isRemoved && k.skipsRetired:
		r.warn("apiVersion", "%s is skipped: %s is retired; its replacement for %s is %s", head.title(), head.APIVersion, head.Kind, k.apiVersion)
	case k.skip != "":
		say := r.note
		if k.warn {
			say = r.warn
		}
		say("kind", "%s is skipped: %s", head.title(), k.skip)
		if isRemoved && head.APIVersion != k.apiVersion {
			r.note("apiVersion", "%s is retired; its replacement for %s is %s", head.APIVersion, head.Kind, k.apiVersion)
		}
	case isRemoved:
		r.fail("apiVersion", "%s is retired; its replacement for %s is %s", head.APIVersion, head.Kind, k.apiVersion)
	case head.APIVersion != k.apiVersion:
		r.fail("apiVersion", "must be %s for a %s, not %q", k.apiVersion, head.Kind, head.APIVersion)
	case k.loader == nil:
		r.fail("kind", "%s is not supported: %s", head.Kind, useDeployment)
	default:
		return k.loader
	}
	return nil
}
