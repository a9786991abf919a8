package devices

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/lifecycle"
	"podherd/runtime"
)

const (
	// retryPeriod follows a failure of a plugin, the disk or a socket.
	retryPeriod = 10 * time.Second
	// slowAnswer is when a pod's status says that it waits for a plugin.
	slowAnswer = 2 * time.Second
)

// Admit returns when a pod that has its place on the node also has its devices, or ctx ends. It tells held of each
// new reason to wait. The error is a [lifecycle.Rejected] for a cluster's pod that may never start.
//
// A pod that starts again, as after a reboot, keeps its devices where it can. Their plugins are asked again, since their answers need not last.
func (a *Allocator) Admit(ctx context.Context, pod *v1.Pod, held func(lifecycle.Held)) error {
	if a.wantSocketsFor(pod) {
		a.sockets.await(ctx) // some plugins try only once
	}
	if len(needsOf(pod)) == 0 {
		return nil
	}
	a.Recheck()
	a.warnOfNoDevice(pod)
	for told := (lifecycle.Held{}); ; {
		tell := func(why lifecycle.Held) {
			if why != told {
				told = why
				held(why)
			}
		}
		a.mu.Lock()
		changed, mayReject := a.changed, a.mayReject(pod)
		a.mu.Unlock()

		result := make(chan error, 1)
		go func() { result <- a.allocate(ctx, pod, nil) }()
		var err error
		select {
		case err = <-result:
		case <-time.After(slowAnswer):
			tell(lifecycle.Held{Reason: reasonWaiting, Message: "its device plugin has not answered yet"})
			err = <-result
		}

		var retry <-chan time.Time
		wait, mustWait := errors.AsType[waitError](err)
		short, isShort := errors.AsType[desired.DeviceShortage](err)
		switch {
		case err == nil || ctx.Err() != nil:
			return context.Cause(ctx)
		case mustWait:
			tell(wait.Held)
		case mayReject && !errors.Is(err, errNotSaved):
			why := desired.AllocationFailed(err)
			return lifecycle.Rejected{Reason: why.Reason, Message: "Pod was rejected: " + why.Message}
		case isShort:
			tell(lifecycle.Held{Reason: reasonWaiting, Message: fmt.Sprintf("a container needs %d of %s, and %d are healthy and free", short.Requested, short.Name, short.Available)})
		default:
			tell(lifecycle.Held{Reason: reasonWaiting, Message: err.Error()})
			changed, retry = nil, time.After(retryPeriod) // the try itself was a change
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-changed:
		case <-retry:
		}
	}
}

// warnOfNoDevice is for a cluster's pod that is admitted as by the kubelet, with a resource that no plugin has registered.
func (a *Allocator) warnOfNoDevice(pod *v1.Pod) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, n := range needsOf(pod) {
		if !a.isDevice(pod, n.resource) {
			a.cfg.RecordPod(pod, lifecycle.Event{
				At: time.Now(), Container: n.container, Type: v1.EventTypeWarning, Reason: "NoDevicePlugin",
				Message: fmt.Sprintf("No device plugin has ever registered %s on this node, so the container gets no device for it", n.resource),
			})
		}
	}
}

// allocate gives a pod all of its devices or none. It leaves alone the grants in kept, which containers may be using.
func (a *Allocator) allocate(ctx context.Context, pod *v1.Pod, kept []grant) error {
	a.mu.Lock()
	needs := slices.DeleteFunc(a.needs(pod), func(n need) bool { return slices.ContainsFunc(kept, n.servedBy) })
	err := a.check(pod, needs)
	if err != nil || len(needs) == 0 {
		a.mu.Unlock()
		return err
	}
	h := a.holderOf(pod)
	a.mu.Unlock()

	h.allocating.Lock()
	defer h.allocating.Unlock()
	var grants []grant
	for len(grants) < len(needs) && err == nil {
		var g grant
		g, err = a.allocateNext(ctx, pod.UID, h, needs, grants)
		grants = append(grants, g)
	}
	a.change(func() {
		if h.reserved = nil; err == nil {
			h.grants = slices.Concat(kept, grants)
		}
	})
	if err != nil {
		return err
	}
	return a.saveIfNew(pod.UID)
}

var errOfferChanged = waitFor("its devices changed while they were allocated")

func (a *Allocator) allocateNext(ctx context.Context, uid types.UID, h *holder, needs []need, earlier []grant) (g grant, err error) {
	n := needs[len(earlier)]
	g = grant{Container: n.container, Resource: n.resource}
	a.mu.Lock()
	o := a.offerOf(n.resource)
	a.mu.Unlock()
	if o == nil {
		return g, errOfferChanged
	}
	choose := func(preferred []string, reserve bool) (c choice, err error) {
		a.mu.Lock()
		defer a.mu.Unlock()
		if now := a.offerOf(n.resource); now == nil || now.plugin != o.plugin {
			return c, errOfferChanged
		}
		if c, err = a.choose(uid, needs, earlier); err == nil && reserve {
			g.Devices = c.pick(n.count, preferred)
			h.reserved = append(h.reserved, g)
		}
		return c, err
	}
	p := o.plugin
	if p == nil {
		_, err = choose(nil, true)
		for _, d := range g.Devices {
			g.Edits.CDINames = append(g.Edits.CDINames, string(n.resource)+"="+d.ID)
		}
		return g, err
	}

	select { // plugins are written for a kubelet, which allocates for one container at a time
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return g, context.Cause(ctx)
	}
	var preferred []string
	c, err := choose(nil, false)
	if err == nil {
		preferred, err = p.prefers(ctx, c, n.count)
	}
	if err == nil {
		_, err = choose(preferred, true)
	}
	if err == nil {
		g.PreStart = p.options.PreStartRequired
		g.Edits, err = p.allocate(ctx, idsOf(g.Devices))
	}
	if err != nil && a.replaced(p) { // which cut its call short
		err = errOfferChanged
	}
	return g, err
}

func (a *Allocator) replaced(p *plugin) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := a.plugins[p.resource].plugin
	return now != nil && now != p
}

// Prepare comes before each start of a container, and calls the plugins that ask for that. Its error is a *[runtime.Error].
func (a *Allocator) Prepare(ctx context.Context, pod *v1.Pod, container string) error {
	if err := a.prepare(ctx, pod, container); err != nil {
		return &runtime.Error{Reason: "CreateContainerConfigError", Err: err}
	}
	return nil
}

func (a *Allocator) prepare(ctx context.Context, pod *v1.Pod, container string) error {
	if !slices.ContainsFunc(needsOf(pod), func(n need) bool { return n.container == container }) {
		return nil
	}
	if _, missing := a.Edits(pod, container); missing != nil { // the record is lost, or the plugin came after the pod
		if err := a.allocate(ctx, pod, a.allGrants(pod)); err != nil {
			return err
		}
	} else if err := a.saveIfNew(pod.UID); err != nil {
		return err
	}
	for _, g := range a.allGrants(pod) {
		if g.Container != container || !g.PreStart {
			continue
		}
		a.mu.Lock()
		o := a.plugins[g.Resource]
		a.mu.Unlock()
		if o == nil || o.plugin == nil {
			return fmt.Errorf("the device plugin of %s must prepare its devices, and has not registered", g.Resource)
		} else if err := o.plugin.preStart(ctx, idsOf(g.Devices)); err != nil {
			return err
		}
	}
	return nil
}

func (a *Allocator) allGrants(pod *v1.Pod) []grant {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.holderOf(pod).grants
}
