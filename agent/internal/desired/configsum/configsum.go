// Package configsum computes a checksum of the data that a pod takes from ConfigMaps and
// Secrets, so that a change can replace the pod. It only computes: read [Of].
//
// Salted sums are saved. Changing what goes into one would replace pods on an upgrade.
package configsum

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/desired/defaults"
	"podherd/lifecycle/podspec"
)

// RestartOnConfigChange is the annotation by which a pod asks, with "true", to
// be replaced when data that it takes from a ConfigMap or Secret changes.
const RestartOnConfigChange = "podherd/restart-on-config-change"

// Sum is zero for a pod that has not asked to be replaced.
type Sum struct {
	// Incomplete says that an object or key which the pod needs is missing.
	Incomplete bool
	digest     []byte
}

// Salted is the form that may be stored, or "" if there is nothing to compare.
func (s Sum) Salted(uid types.UID) string {
	if s.digest == nil {
		return ""
	}
	mac := hmac.New(sha256.New, []byte(uid))
	mac.Write(s.digest)
	return hex.EncodeToString(mac.Sum(nil))
}

// Of returns the checksum of the keys that a pod, as written, uses. Others may change freely.
func Of(written *v1.Pod, objects catalog.Catalog) Sum {
	if written.Annotations[RestartOnConfigChange] != "true" {
		return Sum{}
	}
	hash := sha256.New()
	for i, ref := range references(&defaults.Pod(written).Spec) {
		data, found := ref.read(objects, written.Namespace)
		keys := ref.keys
		if len(keys) == 0 {
			keys = slices.Sorted(maps.Keys(data))
		}
		for _, key := range keys {
			value, present := data[key]
			if found = found && present; present {
				_, _ = fmt.Fprintf(hash, "%d %q %d %s", i, key, len(value), value)
			}
		}
		if !found && (ref.optional == nil || !*ref.optional) {
			return Sum{Incomplete: true}
		}
	}
	return Sum{digest: hash.Sum(nil)}
}

type dataKind int

const (
	secret dataKind = iota
	configMap
	configMapText // without its binaryData
)

type reference struct {
	from     dataKind
	name     string
	keys     []string // none for all
	optional *bool
}

func (r reference) read(objects catalog.Catalog, namespace string) (data map[string][]byte, found bool) {
	if r.from == secret {
		if s := catalog.Get[*v1.Secret](objects, namespace, r.name).Object; s != nil {
			return s.Data, true
		}
		return nil, false
	}
	c := catalog.Get[*v1.ConfigMap](objects, namespace, r.name).Object
	if c == nil {
		return nil, false
	}
	data = map[string][]byte{}
	if r.from == configMap {
		maps.Copy(data, c.BinaryData)
	}
	for key, value := range c.Data {
		data[key] = []byte(value)
	}
	return data, true
}

func references(spec *v1.PodSpec) (all []reference) {
	mounted := map[string]bool{}
	for _, c := range podspec.Containers(spec) {
		all = append(all, envReferences(c)...)
		for _, mount := range c.VolumeMounts {
			mounted[mount.Name] = true
		}
	}
	for _, volume := range spec.Volumes {
		if mounted[volume.Name] {
			all = append(all, volumeReferences(volume)...)
		}
	}
	return all
}

func envReferences(c *v1.Container) (all []reference) {
	for _, from := range c.EnvFrom {
		if ref := from.ConfigMapRef; ref != nil {
			all = append(all, reference{configMapText, ref.Name, nil, ref.Optional})
		} else if ref := from.SecretRef; ref != nil {
			all = append(all, reference{secret, ref.Name, nil, ref.Optional})
		}
	}
	for _, env := range c.Env {
		if env.ValueFrom == nil {
			continue
		}
		if ref := env.ValueFrom.ConfigMapKeyRef; ref != nil {
			all = append(all, reference{configMapText, ref.Name, []string{ref.Key}, ref.Optional})
		} else if ref := env.ValueFrom.SecretKeyRef; ref != nil {
			all = append(all, reference{secret, ref.Name, []string{ref.Key}, ref.Optional})
		}
	}
	return all
}

func volumeReferences(volume v1.Volume) (all []reference) {
	if s := volume.ConfigMap; s != nil {
		return []reference{{configMap, s.Name, keysOf(s.Items), s.Optional}}
	} else if s := volume.Secret; s != nil {
		return []reference{{secret, s.SecretName, keysOf(s.Items), s.Optional}}
	} else if volume.Projected == nil {
		return nil
	}
	for _, source := range volume.Projected.Sources {
		if s := source.ConfigMap; s != nil {
			all = append(all, reference{configMap, s.Name, keysOf(s.Items), s.Optional})
		} else if s := source.Secret; s != nil {
			all = append(all, reference{secret, s.Name, keysOf(s.Items), s.Optional})
		}
	}
	return all
}

func keysOf(items []v1.KeyToPath) (keys []string) {
	for _, item := range items {
		keys = append(keys, item.Key)
	}
	return keys
}
