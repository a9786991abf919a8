package plan

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/source/manifest"
)

// Difference is one object in two versions of a file. Where it is absent, it is nil.
type Difference struct {
	Key           string
	Before, After catalog.Object
}

// Differences compares objects, so that comments and layout count for nothing.
func Differences(before, after []catalog.Object) (all []Difference) {
	was, is := byKey(before), byKey(after)
	keys := slices.AppendSeq(slices.Collect(maps.Keys(was)), maps.Keys(is))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		if !equality.Semantic.DeepEqual(was[key], is[key]) {
			all = append(all, Difference{key, was[key], is[key]})
		}
	}
	return all
}

// byKey returns copies, without the mark that apply gives to hooks.
func byKey(objects []catalog.Object) map[string]catalog.Object {
	found := map[string]catalog.Object{}
	for _, shared := range objects {
		object, _ := shared.DeepCopyObject().(catalog.Object)
		delete(object.GetAnnotations(), manifest.HookAnnotation)
		found[manifest.Object{Value: object}.Key()] = object
	}
	return found
}

// Unified returns a unified diff that holds none of a Secret's values.
func (d Difference) Unified(file string) (string, error) {
	before, err := render(d.Before, d.After, "before")
	if err != nil {
		return "", err
	}
	after, err := render(d.After, d.Before, "after")
	return udiff.Unified("current/"+file+" "+d.Key, "new/"+file+" "+d.Key, string(before), string(after)), err
}

func render(object, other catalog.Object, side string) ([]byte, error) {
	switch object := object.(type) {
	case nil:
		return nil, nil
	case *v1.Secret:
		counterpart, _ := other.(*v1.Secret)
		return yaml.Marshal(hideValues(object, counterpart, side))
	}
	return yaml.Marshal(object)
}

type hiddenSecret struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`
	Type            v1.SecretType     `json:"type,omitempty"`
	Immutable       *bool             `json:"immutable,omitempty"`
	Data            map[string]string `json:"data,omitempty"`
	StringData      map[string]string `json:"stringData,omitempty"`
}

// hideValues marks, as kubectl does, the values that differ from those of the other version.
func hideValues(secret, other *v1.Secret, side string) hiddenSecret {
	if other == nil {
		other = secret
	}
	mask := func(same bool) string {
		if same {
			return "***"
		}
		return "*** (" + side + ")"
	}
	hidden := hiddenSecret{secret.TypeMeta, *secret.ObjectMeta.DeepCopy(), secret.Type, secret.Immutable, map[string]string{}, map[string]string{}}
	for key, value := range secret.Data {
		hidden.Data[key] = mask(bytes.Equal(value, other.Data[key]))
	}
	for key, value := range secret.StringData {
		hidden.StringData[key] = mask(value == other.StringData[key])
	}
	for key, value := range secret.Annotations {
		// kubectl and other tools keep a copy of the whole object here.
		if strings.Contains(key, "last-applied") || strings.HasPrefix(strings.TrimSpace(value), "{") {
			hidden.Metadata.Annotations[key] = mask(value == other.Annotations[key])
		}
	}
	return hidden
}
