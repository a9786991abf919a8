package devices

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/state"
)

var errNotSaved = errors.New("its devices cannot be saved")

type saved struct {
	Format int `json:"format"`
	// Plugins has each resource that a plugin ever registered, and whether it is still expected.
	Plugins map[v1.ResourceName]bool `json:"plugins"`
	Pods    map[types.UID][]grant    `json:"pods"`
	// Lost are the pods that run with devices of which there is no record.
	Lost map[types.UID]bool `json:"lost,omitempty"`
}

type stateFile struct {
	mu   sync.Mutex
	last []byte
	// pods are the grants in it.
	pods map[types.UID][]grant
}

func (a *Allocator) statePath() string { return filepath.Join(a.cfg.StateDir, "devices.json") }

func (a *Allocator) load() error {
	state.RestoreDeleted(a.cfg.Logger, a.statePath())
	content, fromCopy, err := state.ReadJSONOrCopy[saved](a.cfg.Logger, a.statePath(), a.statePath()+".damaged")
	switch {
	case errors.Is(err, state.ErrNewer):
		return err
	case errors.Is(err, state.ErrCorrupt):
		state.Quarantine(a.cfg.Logger, a.statePath(), a.statePath()+".damaged", err)
		content, a.forgot = saved{}, true
	case state.Unreadable(err):
		a.cfg.Logger.Warn("cannot read which devices the pods have", "reason", err)
		a.unreadable, a.forgot = err, true
	}
	for name, expected := range content.Plugins {
		if a.plugins[name] = (&offer{state: expired}); expected {
			a.plugins[name] = &offer{state: awaited}
		}
	}
	for uid, grants := range content.Pods {
		a.holders[uid] = &holder{grants: grants}
	}
	for uid := range content.Lost {
		a.holders[uid] = &holder{grants: content.Pods[uid], lost: true}
	}
	a.file.pods = content.Pods
	if a.file.last, err = json.Marshal(a.snapshot()); fromCopy {
		a.file.last = nil
	}
	if a.cfg.Joined {
		a.expectKubeletsPlugins()
	}
	return err
}

// expectKubeletsPlugins is for a Node that a kubelet had before. Its status still has their resources, which must not pass for something else.
func (a *Allocator) expectKubeletsPlugins() {
	var checkpoint struct {
		Data struct{ RegisteredDevices map[v1.ResourceName][]string }
	}
	if text, err := os.ReadFile(a.path(pluginsDir, "kubelet_internal_checkpoint")); err != nil || json.Unmarshal(text, &checkpoint) != nil {
		return
	}
	for name := range checkpoint.Data.RegisteredDevices {
		if a.plugins[name] == nil {
			a.plugins[name] = &offer{state: awaited}
		}
	}
}

func (inv *inventory) snapshot() saved {
	content := saved{Format: state.Format, Plugins: map[v1.ResourceName]bool{}, Pods: map[types.UID][]grant{}, Lost: map[types.UID]bool{}}
	for name, o := range inv.plugins {
		content.Plugins[name] = o.state != expired
	}
	for uid, h := range inv.holders {
		if len(h.grants) > 0 {
			content.Pods[uid] = h.grants
		}
		if h.lost {
			content.Lost[uid] = true
		}
	}
	return content
}

// save writes only what has changed, and never over a file that may be whole.
func (a *Allocator) save() error {
	if a.unreadable != nil {
		return nil
	}
	a.file.mu.Lock()
	defer a.file.mu.Unlock()
	a.mu.Lock()
	content := a.snapshot()
	a.mu.Unlock()
	text, err := json.Marshal(content)
	if err == nil && !bytes.Equal(text, a.file.last) {
		if err = state.Write(a.statePath(), text); err == nil {
			state.KeepCopy(a.statePath())
		}
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errNotSaved, err)
	}
	a.file.last, a.file.pods = text, content.Pods
	return nil
}

// saveIfNew lets a pod whose devices are on the disk start while that is full.
func (a *Allocator) saveIfNew(uid types.UID) error {
	err := a.save()
	if err == nil {
		return nil
	}
	a.file.mu.Lock()
	defer a.file.mu.Unlock()
	a.mu.Lock()
	defer a.mu.Unlock()
	now, _ := json.Marshal(a.snapshot().Pods[uid]) // strings and numbers cannot fail
	before, _ := json.Marshal(a.file.pods[uid])
	if bytes.Equal(now, before) {
		return nil
	}
	return err
}

func (a *Allocator) saveLater() {
	select {
	case a.unsaved <- struct{}{}:
	default:
	}
}
