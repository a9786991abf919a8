package lifecycle

import "slices"

func (c *container) running() bool { return c.Run != nil && c.Run.Exit == nil }

// serves reports whether c counts for the pod's readiness.
func (c *container) serves() bool { return c.role == app || c.role == sidecar }

func (c *container) isInit() bool { return c.role == regularInit || c.role == sidecar }

// started is Kubernetes' word: running, past postStart and past the startup probe.
func (c *container) started() bool {
	return c.running() && c.Run.PostStart == nil && (c.Run.Startup == nil || c.Run.Startup.Passing)
}

func (c *container) ready() bool {
	return c.serves() && c.started() && (c.Run.Readiness == nil || c.Run.Readiness.Passing)
}

// inPostStart is false once the hook has failed or a stop has interrupted it.
func (c *container) inPostStart() bool {
	return c.running() && c.Run.PostStart != nil && c.Run.Stop == nil
}

func (c *container) succeeded() bool {
	if c.Run == nil || c.Run.Exit == nil {
		return false
	}
	return c.Run.Exit.ExitCode == 0 && (c.role != regularInit || c.Run.Exit.Reason != reasonOOMKilled)
}

func (c *container) survivedKill() bool {
	return c.running() && c.Run.Stop != nil && c.Run.Stop.Survived
}

func (c *container) nextRun() int {
	if c.Run == nil {
		return 0
	}
	return c.Run.Number + 1
}

func (c *container) op(kind OpKind) Op {
	return Op{Kind: kind, Container: c.Name, Run: c.Run.Number}
}

func (c *container) pull() Op {
	return Op{Kind: Pull, Container: c.Name, Run: c.nextRun(), Edit: c.ImageEdits}
}

func (p *Pod) anyContainer(test func(*container) bool) bool {
	return slices.ContainsFunc(p.s.Containers, test)
}

func (p *Pod) containerNamed(name string) *container {
	if i := slices.IndexFunc(p.s.Containers, func(c *container) bool { return c.Name == name }); i >= 0 {
		return p.s.Containers[i]
	}
	return nil
}

// containerOf returns the container whose current run op concerns. It returns nil
// for a late result, which must not reach the next run.
func (p *Pod) containerOf(op Op) *container {
	if c := p.containerNamed(op.Container); c != nil && c.running() && c.Run.Number == op.Run {
		return c
	}
	return nil
}

func (p *Pod) starting(c *container) bool {
	return p.s.InFlight != nil && p.s.InFlight.Kind == Start && p.s.InFlight.Container == c.Name
}

// runningOrStarting reports whether c has a process, or is about to.
func (p *Pod) runningOrStarting(c *container) bool { return c.running() || p.starting(c) }
