// Package serviceset keeps a cluster's Services on disk, for a node that is cut off. It holds in memory
// only the changes that are not written yet, and writes only what differs. Read [Set] first.
package serviceset

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/state"
	"podherd/internal/sorting"
)

const (
	// A change rewrites one of this many files.
	shards = 32
	// writePause gathers changes that come together.
	writePause = 500 * time.Millisecond
	// Changes that no pod here depends on are written this often, after a burst.
	slowPeriod, slowBurst = 5 * time.Minute, 20
	// otherProxyLabel tells kube-proxy to leave a Service alone.
	otherProxyLabel = "service.kubernetes.io/service-proxy-name"
)

// shard is a stored format: add fields, and change none.
type shard struct {
	Format int `json:"format"`
	// Services are by NAMESPACE/NAME.
	Services map[string]entry `json:"services"`
}

type entry struct {
	Namespace string         `json:"namespace"`
	Name      string         `json:"name"`
	Spec      v1.ServiceSpec `json:"spec"`
}

// changes are those of one shard. A nil entry is a deletion.
type changes struct {
	whole   bool // they replace the file
	entries map[string]*entry
}

// Set is safe for concurrent use. All and Run block on the disk.
type Set struct {
	dir    string
	logger *slog.Logger
	woken  chan struct{}

	disk    sync.Mutex // held while files are read or written
	mu      sync.Mutex
	pending map[int]changes
	urgent  bool
	version uint64
}

// In touches nothing.
func In(dir string, logger *slog.Logger) *Set {
	return &Set{dir: dir, logger: logger, woken: make(chan struct{}, 1), pending: map[int]changes{}}
}

func keyOf(s *v1.Service) (key string, shard int) {
	key = s.Namespace + "/" + s.Name
	return key, int(crc32.ChecksumIEEE([]byte(key)) % shards)
}

// entryOf keeps what forwarding and names need. A load balancer's addresses count as external ones, unless they are for some clients only.
func entryOf(s *v1.Service) *entry {
	spec := &s.Spec
	kept := v1.ServiceSpec{
		Type: spec.Type, ClusterIP: spec.ClusterIP, ClusterIPs: spec.ClusterIPs, Ports: spec.Ports, Selector: spec.Selector, ExternalName: spec.ExternalName,
		ExternalIPs: slices.Clip(spec.ExternalIPs), PublishNotReadyAddresses: spec.PublishNotReadyAddresses,
	}
	if spec.SessionAffinity == v1.ServiceAffinityClientIP {
		kept.SessionAffinity, kept.SessionAffinityConfig = spec.SessionAffinity, spec.SessionAffinityConfig
	}
	if spec.Type == v1.ServiceTypeLoadBalancer {
		kept.Type = v1.ServiceTypeNodePort
	}
	for _, at := range s.Status.LoadBalancer.Ingress {
		if at.IP != "" && len(spec.LoadBalancerSourceRanges) == 0 && (at.IPMode == nil || *at.IPMode == v1.LoadBalancerIPModeVIP) {
			kept.ExternalIPs = append(kept.ExternalIPs, at.IP)
		}
	}
	if _, other := s.Labels[otherProxyLabel]; other && spec.ClusterIP != v1.ClusterIPNone {
		kept.Selector = nil
	}
	return &entry{s.Namespace, s.Name, kept}
}

// Replace takes a whole list.
func (s *Set) Replace(all []*v1.Service) {
	pending := map[int]changes{}
	for i := range shards {
		pending[i] = changes{true, map[string]*entry{}}
	}
	for _, service := range all {
		key, i := keyOf(service)
		pending[i].entries[key] = entryOf(service)
	}
	s.mu.Lock()
	s.pending = pending
	s.version++
	s.mu.Unlock()
	s.Hurry()
}

// Change takes one Service. It is written at once if it is urgent, and otherwise at a limited rate.
func (s *Set) Change(service *v1.Service, deleted, urgent bool) {
	key, i := keyOf(service)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending[i].entries == nil {
		s.pending[i] = changes{entries: map[string]*entry{}}
	}
	if s.pending[i].entries[key] = entryOf(service); deleted {
		s.pending[i].entries[key] = nil
	}
	s.version++
	s.wake(urgent)
}

// Hurry makes all changes so far urgent.
func (s *Set) Hurry() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.pending) > 0 {
		s.wake(true)
	}
}

func (s *Set) wake(urgent bool) {
	s.urgent = s.urgent || urgent
	select {
	case s.woken <- struct{}{}:
	default:
	}
}

// Version rises with each change.
func (s *Set) Version() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.version
}

func (s *Set) path(i int) string { return filepath.Join(s.dir, fmt.Sprintf("%02d.json", i)) }

// read returns a shard with the changes so far, and the version that it is at least as new as.
func (s *Set) read(i int) (entries map[string]entry, version uint64, err error) {
	s.mu.Lock()
	c, version := changes{s.pending[i].whole, maps.Clone(s.pending[i].entries)}, s.version
	s.mu.Unlock()
	entries = map[string]entry{}
	if !c.whole {
		saved, failed := state.ReadJSON[shard](s.path(i))
		if maps.Copy(entries, saved.Services); failed != nil && !errors.Is(failed, os.ErrNotExist) {
			err = fmt.Errorf("read %s: %w", s.path(i), failed)
		}
	}
	for key, e := range c.entries {
		if delete(entries, key); e != nil {
			entries[key] = *e
		}
	}
	return entries, version, err
}

// All returns the Services that can be read, by namespace and name, even beside an error.
func (s *Set) All() (all []*v1.Service, failed error) {
	s.disk.Lock()
	defer s.disk.Unlock()
	for i := range shards {
		entries, _, err := s.read(i)
		failed = errors.Join(failed, err)
		for _, e := range entries {
			all = append(all, &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: e.Name}, Spec: e.Spec})
		}
	}
	sorting.Sort(all, func(a, b *v1.Service) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return all, failed
}

// Flush writes the changes so far.
func (s *Set) Flush() (failed error) {
	s.disk.Lock()
	defer s.disk.Unlock()
	s.mu.Lock()
	changed := slices.Collect(maps.Keys(s.pending))
	s.urgent = false
	s.mu.Unlock()
	for _, i := range changed {
		entries, version, err := s.read(i)
		if err == nil || errors.Is(err, state.ErrCorrupt) { // the next list brings back what a damaged file had
			err = s.write(i, entries)
		}
		s.mu.Lock()
		if failed = cmp.Or(failed, err); err == nil && version == s.version { // else the same changes are applied once more
			delete(s.pending, i)
		}
		s.mu.Unlock()
	}
	return failed
}

func (s *Set) write(i int, entries map[string]entry) error {
	if len(entries) == 0 {
		return state.Remove(s.path(i))
	}
	text, err := json.Marshal(shard{state.Format, entries})
	if before, _ := os.ReadFile(s.path(i)); err != nil || bytes.Equal(before, text) {
		return err
	}
	return state.Write(s.path(i), text)
}

// Run writes until ctx ends, and then once more.
func (s *Set) Run(ctx context.Context) {
	defer func() { _ = s.Flush() }() // the next list makes up for a failure
	var due <-chan time.Time
	for slow, failing := rate.NewLimiter(rate.Every(slowPeriod), slowBurst), false; ; {
		select {
		case <-ctx.Done():
			return
		case <-due:
		case <-s.woken:
			s.mu.Lock()
			urgent, changed := s.urgent, len(s.pending) > 0
			s.mu.Unlock()
			if !changed {
				continue
			} else if !urgent && (due != nil || !slow.Allow()) {
				if due == nil {
					due = time.After(slowPeriod)
				}
				continue
			}
		}
		err := s.Flush()
		if due = nil; err != nil {
			if due = time.After(time.Minute); !failing {
				s.logger.Warn("cannot save the cluster's Services", "reason", err)
			}
		}
		failing = err != nil
		select {
		case <-ctx.Done():
		case <-time.After(writePause):
		}
	}
}
