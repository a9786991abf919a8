package manifest

import (
	"reflect"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/source/manifest/schema"
)

// Unsupported names the fields of a cluster's pod that podherd cannot honour. It neither fills in defaults nor validates.
// On a machine without SELinux, a label has no effect under the kubelet either.
func Unsupported(pod *v1.Pod, hasSELinux bool) []string {
	spec := pod.Spec.DeepCopy()
	dropNoOps(reflect.ValueOf(spec).Elem())
	return unsupportedUnder("spec", reflect.ValueOf(spec), hasSELinux)
}

func unsupportedUnder(path string, v reflect.Value, hasSELinux bool) (fields []string) {
	v = reflect.Indirect(v)
	if v.Kind() == reflect.Slice {
		for i := range v.Len() {
			fields = append(fields, unsupportedUnder(item(path, i), v.Index(i), hasSELinux)...)
		}
	}
	for _, f := range schema.Fields(v.Type()) {
		field := v.FieldByIndex(f.Index)
		if field.IsZero() {
			continue
		}
		label, isLabel := reflect.TypeAssert[*v1.SELinuxOptions](field)
		switch entry, listed := fieldSupport[f.ID]; {
		case isLabel && (!hasSELinux || unconfined(label)):
		case f.ID == "Volume.csi": // only a Node has drivers
		case !listed || entry.refuse:
			fields = append(fields, path+"."+f.Name)
		case entry == honoured:
			fields = append(fields, unsupportedUnder(path+"."+f.Name, field, hasSELinux)...)
		}
	}
	return fields
}
