package manifest

import (
	v1 "k8s.io/api/core/v1"
	networking "k8s.io/api/networking/v1"

	"podherd/internal/ingressspec"
)

func (f *folder) checkIngress(o *located, ingress *networking.Ingress) {
	if class := ingress.Spec.IngressClassName; class != nil {
		f.find(o, "spec.ingressClassName", "IngressClass", "", *class, "no controller takes this Ingress")
	} else if !ingressspec.HasClass(ingress) && f.firstDefaultClass() == nil {
		o.note("spec.ingressClassName", "is missing, and no IngressClass in these files is the default; not every controller takes such an Ingress")
	}
	for _, route := range ingressspec.Routes(&ingress.Spec) {
		if route.Service == nil {
			continue
		}
		found := f.find(o, route.Field+".service.name", "Service", ingress.Namespace, route.Service.Name, route.Requests()+" fail")
		if service, ok := found.(*v1.Service); ok {
			if missing := ingressspec.MissingPort(&service.Spec, route.Service.Port); missing != "" {
				o.warn(route.Field+".service.port", "%s %s", f.byKey[Object{Value: service}.Key()].title("spec.ports"), missing)
			}
		}
	}
	for i, tls := range ingress.Spec.TLS {
		if tls.SecretName == "" {
			continue
		}
		at := item("spec.tls", i) + ".secretName"
		secret, ok := f.find(o, at, "Secret", ingress.Namespace, tls.SecretName, "the controller has no certificate for these hosts").(*v1.Secret)
		for _, key := range secretKeys[v1.SecretTypeTLS] {
			if ok && len(secret.Data[key]) == 0 {
				o.warn(at, "%s has no %s, so it is no certificate", f.byKey[Object{Value: secret}.Key()].title(""), key)
			}
		}
	}
}

func (f *folder) checkIngressClass(o *located, class *networking.IngressClass) {
	const at = "metadata.annotations[" + networking.AnnotationIsDefaultIngressClass + "]"
	if first := f.firstDefaultClass(); ingressspec.IsDefault(class) && first != o {
		o.warn(at, "%s is the default too, and only the newer one counts", first.title(at))
	}
}

func (f *folder) firstDefaultClass() *located {
	for _, o := range f.objects {
		if class, ok := o.Value.(*networking.IngressClass); ok && ingressspec.IsDefault(class) {
			return o
		}
	}
	return nil
}
