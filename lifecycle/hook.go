package lifecycle

import v1 "k8s.io/api/core/v1"

func postStartOf(c *v1.Container) *v1.LifecycleHandler {
	if c.Lifecycle == nil {
		return nil
	}
	return c.Lifecycle.PostStart
}

func preStopOf(c *v1.Container) *v1.LifecycleHandler {
	if c.Lifecycle == nil {
		return nil
	}
	return c.Lifecycle.PreStop
}

func newHook(handler *v1.LifecycleHandler, now mono) *hook {
	switch {
	case handler == nil:
		return nil
	case handler.Sleep != nil:
		return &hook{Until: new(now + seconds(handler.Sleep.Seconds))}
	default:
		return &hook{}
	}
}

// hook returns the hook of that kind if it is under way.
func (c *container) hook(kind OpKind) (*hook, *v1.LifecycleHandler) {
	switch {
	case kind == PostStart && c.inPostStart():
		return c.Run.PostStart, postStartOf(c.spec)
	case kind == PreStop && c.running() && c.Run.Stop != nil:
		return c.Run.Stop.PreStop, preStopOf(c.spec)
	default:
		return nil, nil
	}
}

func (c *container) hookDone(kind OpKind) {
	switch h, _ := c.hook(kind); {
	case h == nil:
	case kind == PostStart:
		c.Run.PostStart = nil
	default:
		c.Run.Stop.PreStop = nil
	}
}

func (p *Pod) hookFailed(now Instant, c *container, kind OpKind, message string) {
	switch h, _ := c.hook(kind); {
	case h == nil:
	case kind == PostStart:
		p.warn(now.Wall, c.Name, "FailedPostStartHook", "PostStartHook failed: "+message)
		p.stopRun(now, c, byPostStart, now.Mono+p.gracePeriod())
		c.Run.Stop.Detail = message
	default:
		p.warn(now.Wall, c.Name, "FailedPreStopHook", "PreStopHook failed: "+message)
		c.Run.Stop.PreStop = nil
	}
}

// abandonHTTPHooks ends the HTTP hooks that were in flight when the driver
// died: their answer is lost, and they must not be sent twice. An exec hook
// goes on in its container, and repeating the operation finds it there.
func (p *Pod) abandonHTTPHooks(now Instant) {
	for _, c := range p.s.Containers {
		for _, kind := range []OpKind{PostStart, PreStop} {
			if h, handler := c.hook(kind); h != nil && h.Begun && handler.HTTPGet != nil {
				p.warn(now.Wall, c.Name, "HookInterrupted", string(kind)+" hook was in flight when the agent stopped; it is not sent again")
				c.hookDone(kind)
			}
		}
	}
}
