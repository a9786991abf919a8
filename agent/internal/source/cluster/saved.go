package cluster

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/state/offline"
	"podherd/internal/apiserver"
	"podherd/internal/sorting"
)

// spareTokenLife is how much longer than its successor a saved token must last, for that not to be saved.
const spareTokenLife = 30 * 24 * time.Hour

// Disk is an [offline.Store].
type Disk interface {
	Load(item offline.Item, decode func([]byte) error) error
	Put(offline.Item, []byte)
	Remove(offline.Item)
	Flush(context.Context)
}

// The names of items are stored, and so must not change.
var (
	servicesItem = offline.Item{Name: "the Services' variables"}
	nodeItem     = offline.Item{Name: "the Node"}
	positionItem = offline.Item{Name: "the version of the pods' list"}
)

func (r reference) item() offline.Item {
	name := r.kind + " " + strings.TrimPrefix(r.namespace+"/"+r.name, "/")
	if r.kind == kindToken {
		name = fmt.Sprintf("token for %q and %d s", r.name, r.seconds)
	}
	if r.pod != "" {
		name += " of pod " + string(r.pod)
	}
	return offline.Item{Name: name, Secret: r.kind == kindSecret || r.kind == kindToken}
}

// savedObject is a stored format. It has no field set for an object that is known not to exist.
type savedObject struct {
	ConfigMap *v1.ConfigMap                  `json:"configMap,omitempty"`
	Secret    *v1.Secret                     `json:"secret,omitempty"`
	Class     *nodev1.RuntimeClass           `json:"runtimeClass,omitempty"`
	Volume    *v1.PersistentVolume           `json:"volume,omitempty"`
	Token     *authenticationv1.TokenRequest `json:"token,omitempty"`
}

// savedServices is a stored format: the API server's Service, and all those of some namespaces.
type savedServices struct {
	Namespaces []string      `json:"namespaces"`
	Services   []*v1.Service `json:"services"`
}

// toSave leaves out what no pod sees, so that a new annotation or resource version costs no write.
func toSave(object apiserver.Object) (saved savedObject, savable bool) {
	if object == nil {
		return saved, true
	}
	meta := metav1.ObjectMeta{Namespace: object.GetNamespace(), Name: object.GetName()}
	switch object := object.(type) {
	case *v1.ConfigMap:
		saved.ConfigMap = &v1.ConfigMap{ObjectMeta: meta, Data: object.Data, BinaryData: object.BinaryData}
	case *v1.Secret:
		saved.Secret = &v1.Secret{ObjectMeta: meta, Type: object.Type, Data: object.Data}
	case *nodev1.RuntimeClass:
		saved.Class = &nodev1.RuntimeClass{ObjectMeta: meta, Handler: object.Handler}
	case *v1.PersistentVolume:
		saved.Volume = &v1.PersistentVolume{ObjectMeta: meta, Spec: object.Spec}
	case *authenticationv1.TokenRequest:
		saved.Token = &authenticationv1.TokenRequest{Status: object.Status}
	}
	return saved, saved != savedObject{}
}

func (s savedObject) object() apiserver.Object {
	switch {
	case s.ConfigMap != nil:
		return s.ConfigMap
	case s.Secret != nil:
		return s.Secret
	case s.Class != nil:
		return s.Class
	case s.Volume != nil:
		return s.Volume
	case s.Token != nil:
		return s.Token
	}
	return nil
}

func put[T any](disk Disk, item offline.Item, content T) {
	data, _ := json.Marshal(content) // API types cannot fail
	disk.Put(item, data)
}

func load[T any](disk Disk, item offline.Item) (content T, err error) {
	err = disk.Load(item, func(data []byte) error { return json.Unmarshal(data, &content) })
	return content, err
}

// Restore blocks on the disk. The pods that adopt has [Objects.Observe] told of begin with their saved objects.
func (o *Objects) Restore(adopt func()) {
	services, servicesErr := load[savedServices](o.cfg.Disk, servicesItem)
	at, _ := load[position](o.cfg.Disk, positionItem)
	o.mu.Lock()
	o.restored, o.began, o.position = map[types.UID]*v1.Pod{}, time.Now(), at
	o.savedNamespaces, o.serviceState.unsaved = services.Namespaces, servicesErr
	o.services = map[types.NamespacedName]*v1.Service{}
	for _, service := range services.Services {
		o.services[desired.NameOf(service)] = service
	}
	o.restoring = true
	o.mu.Unlock()
	adopt()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.restoring = false
}

// The rest of this file needs the lock, except for the exported methods.

func (o *Objects) restore(ref reference, e *entry) {
	saved, err := load[savedObject](o.cfg.Disk, ref.item())
	if e.unsaved = err; err == nil {
		e.known, e.object = true, saved.object()
	}
}

// save passes over an entry that has lost its last pod while the answer was on its way.
func (o *Objects) save(ref reference, e *entry) {
	saved, savable := toSave(e.object)
	if !savable || len(e.users) == 0 {
		return
	}
	if token := saved.Token; token != nil {
		if e.savedTokenEnd.After(token.Status.ExpirationTimestamp.Add(spareTokenLife)) {
			return
		}
		e.savedTokenEnd = realExpiry(token.Status.Token)
	}
	put(o.cfg.Disk, ref.item(), saved)
}

// realExpiry is zero for a token that does not say. A pod's default token is renewed hourly, but is good for a year.
func realExpiry(token string) time.Time {
	var claims struct {
		Expiry int64 `json:"exp"`
	}
	_, rest, _ := strings.Cut(token, ".")
	payload, _, _ := strings.Cut(rest, ".")
	if data, err := base64.RawURLEncoding.DecodeString(payload); err != nil || json.Unmarshal(data, &claims) != nil {
		return time.Time{}
	}
	return time.Unix(claims.Expiry, 0)
}

// eraseIfUnused looks at every pod, since each has an entry of its own for an immutable object.
func (o *Objects) eraseIfUnused(ref reference) {
	for uid, own := range o.pods {
		if e := own[ref]; e != nil && e.users[uid] {
			return
		}
	}
	o.cfg.Disk.Remove(ref.item())
}

// saveServices keeps only those that a pod here can have variables for, so that the rest of the cluster costs no write.
func (o *Objects) saveServices() {
	if !o.serviceState.known {
		return
	}
	saved := savedServices{Namespaces: slices.Compact(slices.Sorted(maps.Values(o.namespaces)))}
	for name, service := range o.services {
		if name == apiService || slices.Contains(saved.Namespaces, name.Namespace) {
			saved.Services = append(saved.Services, service)
		}
	}
	sorting.Sort(saved.Services, func(a, b *v1.Service) int {
		return strings.Compare(desired.NameOf(a).String(), desired.NameOf(b).String())
	})
	o.savedNamespaces = saved.Namespaces
	put(o.cfg.Disk, servicesItem, saved)
}

// Missing names, in order, what the pods refer to that was not on disk at the agent's start, and has not been fetched since.
func (o *Objects) Missing() (names []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for ref, e := range o.entries {
		if !e.known && errors.Is(e.unsaved, offline.ErrNotSaved) {
			names = append(names, ref.item().Name)
		}
	}
	slices.Sort(names)
	return names
}

// RestoreNode blocks on the disk. It comes before the network is opened, which keeps the Node's address.
func (o *Objects) RestoreNode() {
	node, _ := load[*v1.Node](o.cfg.Disk, nodeItem) // the store reports damage
	o.mu.Lock()
	defer o.mu.Unlock()
	o.lastNode = node
}

// SaveNode keeps what admission reads of the Node, and its subnets and addresses.
func (o *Objects) SaveNode(node *v1.Node) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.lastNode = &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: node.Name, UID: node.UID, Labels: node.Labels},
		Spec:       v1.NodeSpec{Taints: node.Spec.Taints, PodCIDRs: node.Spec.PodCIDRs}, Status: v1.NodeStatus{Allocatable: node.Status.Allocatable, Addresses: node.Status.Addresses},
	}
	put(o.cfg.Disk, nodeItem, o.lastNode)
}

// LastNode returns what [Objects.SaveNode] has kept, perhaps before a reboot, or nil.
func (o *Objects) LastNode() *v1.Node {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.lastNode
}
