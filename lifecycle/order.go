package lifecycle

// reached reports whether the present start-up has come as far as c. From
// then on c restarts without regard to the containers before it.
func (p *Pod) reached(c *container) bool {
	return p.starting(c) || c.Run != nil && c.Run.Round == p.s.Round
}

// passed reports whether the container after init container c may start.
func (p *Pod) passed(c *container) bool {
	if c.role == sidecar {
		return c.started() && c.Run.Stop == nil
	}
	return c.succeeded() && c.Run.Round == p.s.Round
}

func (p *Pod) appsReached() bool {
	return p.some(func(c *container) bool { return c.role == app && p.reached(c) })
}

// initDone reports whether the present start-up is past its init containers.
func (p *Pod) initDone() bool {
	last := len(p.spec.InitContainers) - 1
	return last < 0 || p.appsReached() || p.passed(p.s.Containers[last])
}

// mayStartFirst reports whether c's turn for its first run of this start-up has come.
func (p *Pod) mayStartFirst(c *container, now mono) bool {
	if c.role != app {
		return c.index == 0 || p.passed(p.s.Containers[c.index-1])
	}
	return p.initDone() && !p.some(func(other *container) bool {
		return other.role == app && other.index < c.index && p.holdsNextApp(other, now)
	})
}

// holdsNextApp reports whether app c is still on its first try. Apps start in
// list order, but one that fails does not keep the others waiting.
func (p *Pod) holdsNextApp(c *container, now mono) bool {
	switch {
	case c.Retired:
		return false
	case c.Run != nil && c.Run.Round == p.s.Round:
		return c.inPostStart() && c.Run.First && !c.Stumbled
	default:
		return !c.Stumbled && p.s.Pulls[pullKey(c)] == nil && c.Setback.end() <= now
	}
}

// wanted reports whether c should get a new run, as soon as its back-off allows.
func (p *Pod) wanted(c *container, now mono) bool {
	if c.running() || c.Retired || c.role == plainInit && p.passed(c) {
		return false
	}
	if stop := p.s.Stop; stop != nil {
		return c.role == sidecar && p.reached(c) && stop.Kind == orderly && now < stop.Deadline && !p.mayStop(c)
	}
	return p.s.Stage == running && (p.reached(c) || p.mayStartFirst(c, now))
}

// mayStop reports whether c's turn to stop has come: the work first, then the
// sidecars in reverse.
func (p *Pod) mayStop(c *container) bool {
	return c.role != sidecar || !p.some(func(other *container) bool {
		return p.active(other) && (other.role != sidecar || other.index > c.index)
	})
}
