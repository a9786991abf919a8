package lifecycle

// hadItsTurn reports whether the current attempt has come as far as c. From
// then on c restarts without regard to the containers before it.
func (p *Pod) hadItsTurn(c *container) bool {
	return p.starting(c) || c.Run != nil && c.Run.Attempt == p.s.Attempt
}

// initPassed reports whether the container after init container c may start.
func (p *Pod) initPassed(c *container) bool {
	if c.role == sidecar {
		return c.started() && c.Run.Stop == nil
	}
	return c.succeeded() && c.Run.Attempt == p.s.Attempt
}

func (p *Pod) appsHadTheirTurn() bool {
	return p.anyContainer(func(c *container) bool { return c.role == app && p.hadItsTurn(c) })
}

// initDone reports whether the current attempt is past its init containers.
func (p *Pod) initDone() bool {
	last := len(p.spec.InitContainers) - 1
	return last < 0 || p.appsHadTheirTurn() || p.initPassed(p.s.Containers[last])
}

// mayStartFirst reports whether c's turn for its first run of this attempt has come.
func (p *Pod) mayStartFirst(c *container, now mono) bool {
	if c.role != app {
		return c.index == 0 || p.initPassed(p.s.Containers[c.index-1])
	}
	return p.initDone() && !p.anyContainer(func(other *container) bool {
		return other.role == app && other.index < c.index && p.blocksNextApp(other, now)
	})
}

// blocksNextApp reports whether app c is still on its first try. Apps start in
// list order, but one that fails does not keep the others waiting.
func (p *Pod) blocksNextApp(c *container, now mono) bool {
	switch {
	case c.NoRestart:
		return false
	case c.Run != nil && c.Run.Attempt == p.s.Attempt:
		return c.inPostStart() && c.Run.FirstOfAttempt && !c.StartFailed
	default:
		return !c.StartFailed && p.s.PullBackoffs[pullKey(c)] == nil && c.Backoff.end() <= now
	}
}

// shouldStart reports whether c should get a new run, as soon as its back-off allows.
func (p *Pod) shouldStart(c *container, now mono) bool {
	if c.role == ephemeral {
		return c.Run == nil && p.s.Stage == running
	}
	if c.running() || c.NoRestart || c.role == regularInit && p.initPassed(c) {
		return false
	}
	if stop := p.s.Stop; stop != nil {
		return c.role == sidecar && p.hadItsTurn(c) && stop.Kind == graceful && now < stop.Deadline && !p.mayStop(c)
	}
	return p.s.Stage == running && (p.hadItsTurn(c) || p.mayStartFirst(c, now))
}

// mayStop reports whether c's turn to stop has come: apps and regular init containers first, then the
// sidecars in reverse.
func (p *Pod) mayStop(c *container) bool {
	return c.role != sidecar || !p.anyContainer(func(other *container) bool {
		return p.runningOrStarting(other) && other.role != ephemeral && (other.role != sidecar || other.index > c.index)
	})
}
