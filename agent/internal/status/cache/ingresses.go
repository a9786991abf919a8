package cache

import (
	"reflect"
	"slices"

	networking "k8s.io/api/networking/v1"

	"podherd/agent/internal/desired"
	"podherd/internal/ingressspec"
)

// SetIngresses takes them as written, but with their UIDs and creation times. address is the node's.
func (o *Objects) SetIngresses(ingresses []*networking.Ingress, classes []*networking.IngressClass, address string) {
	servedClasses := make([]*networking.IngressClass, len(classes))
	for i, written := range classes {
		class := &networking.IngressClass{TypeMeta: written.TypeMeta, ObjectMeta: desired.ServedMeta(written.ObjectMeta), Spec: *written.Spec.DeepCopy()}
		if ref := class.Spec.Parameters; ref != nil && ref.Scope == nil {
			ref.Scope = new(networking.IngressClassParametersReferenceScopeCluster)
		}
		setGeneration(o.IngressClasses, class, func(c *networking.IngressClass) networking.IngressClassSpec { return c.Spec })
		servedClasses[i] = class
	}
	Replace(o.IngressClasses, servedClasses)

	served, fallback := make([]*networking.Ingress, len(ingresses)), ingressspec.DefaultClass(classes)
	for i, written := range ingresses {
		ingress := &networking.Ingress{TypeMeta: written.TypeMeta, ObjectMeta: desired.ServedMeta(written.ObjectMeta), Spec: written.Spec}
		if !ingressspec.HasClass(written) && fallback != nil {
			ingress.Spec.IngressClassName = &fallback.Name
		}
		// A controller cannot write the status, and has no other address than the node's.
		name := ingress.Spec.IngressClassName
		if address != "" && (name == nil || slices.ContainsFunc(classes, func(c *networking.IngressClass) bool { return c.Name == *name })) {
			ingress.Status.LoadBalancer.Ingress = []networking.IngressLoadBalancerIngress{{IP: address}}
		}
		setGeneration(o.Ingresses, ingress, func(i *networking.Ingress) networking.IngressSpec { return i.Spec })
		served[i] = ingress
	}
	Replace(o.Ingresses, served)
}

// setGeneration counts the changes of a spec, since some controllers pass over an update with the same generation.
func setGeneration[T apiObject[T], S any](store *Store[T], next T, spec func(T) S) {
	switch old, known := store.Get(next.GetNamespace(), next.GetName()); {
	case !known || old.GetUID() != next.GetUID():
		next.SetGeneration(1)
	case reflect.DeepEqual(spec(old), spec(next)):
		next.SetGeneration(old.GetGeneration())
	default:
		next.SetGeneration(old.GetGeneration() + 1)
	}
}
