// Package podconfig computes what a pod gets from ConfigMaps, Secrets, Services
// and the downward API: its environment, and the files of its configMap,
// secret, downwardAPI and projected volumes. Only the [Opener] of a
// fileKeyRef can block, and no error quotes a value. Read [Sources] first.
package podconfig

import (
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
)

// Sources is where values come from.
type Sources struct {
	Pod *v1.Pod // with defaults and status
	// ConfigMap and Secret return nil for an object that does not exist.
	ConfigMap func(namespace, name string) *v1.ConfigMap
	Secret    func(namespace, name string) *v1.Secret
	Services  func(namespace string) []*v1.Service
	// APIService is nil outside a cluster.
	APIService func() *v1.Service
	// Token is nil for a pod that gets none.
	Token func(*v1.ServiceAccountTokenProjection) (string, error)
	// Known, if set, fails while it is not known whether an object exists.
	Known func(kind, name string) error
	// Allocatable stands in for a limit that is not set.
	Allocatable v1.ResourceList
}

// ErrNotKnown matches the failure for an object that may well exist. Not even an optional one is then taken for missing.
var ErrNotKnown = errors.New("not known yet")

type notKnownError struct{ error }

func (notKnownError) Is(target error) bool { return target == ErrNotKnown }

// known comes before a look-up: the other way round, an answer between the two would read as "missing".
func (s Sources) known(kind, name string) error {
	if s.Known == nil {
		return nil
	} else if err := s.Known(kind, name); err != nil {
		return notKnownError{err}
	}
	return nil
}

// object is the content of a ConfigMap or a Secret.
type object struct {
	description string // as in "ConfigMap default/web"
	data        map[string][]byte
}

// configMap and secret return no data for an optional object that is missing.
func (s Sources) configMap(name string, optional *bool, binary bool) (object, error) {
	if err := s.known("ConfigMap", name); err != nil {
		return object{}, err
	}
	found := s.ConfigMap(s.Pod.Namespace, name)
	if found == nil {
		return object{}, unlessOptional(optional, fmt.Errorf("configmap %q not found", name))
	}
	o := object{description: "ConfigMap " + s.Pod.Namespace + "/" + name, data: map[string][]byte{}}
	for key, value := range found.Data {
		o.data[key] = []byte(value)
	}
	for key, value := range found.BinaryData {
		if binary {
			o.data[key] = value
		}
	}
	return o, nil
}

func (s Sources) secret(name string, optional *bool) (object, error) {
	if err := s.known("Secret", name); err != nil {
		return object{}, err
	}
	found := s.Secret(s.Pod.Namespace, name)
	if found == nil {
		return object{}, unlessOptional(optional, fmt.Errorf("secret %q not found", name))
	}
	return object{description: "Secret " + s.Pod.Namespace + "/" + name, data: found.Data}, nil
}

func (o object) key(key string, optional *bool) (value []byte, found bool, err error) {
	if value, found = o.data[key]; !found {
		err = unlessOptional(optional, fmt.Errorf("couldn't find key %s in %s", key, o.description))
	}
	return value, found, err
}

func unlessOptional(optional *bool, err error) error {
	if optional != nil && *optional {
		return nil
	}
	return err
}
