package lifecycle

import (
	"fmt"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	reasonOOMKilled  = "OOMKilled"
	reasonStartError = "StartError"
	reasonUnknown    = "Unknown"

	// maxTerminationMessages is the number of bytes shared by the termination messages of a pod's containers.
	maxTerminationMessages = 12 * 1024
)

func (f Exited) apply(p *Pod, now Instant) {
	c := p.containerOf(f.Op)
	if c == nil {
		return
	}
	if f.FinishedAt.IsZero() {
		f.FinishedAt = now.Wall
	}
	reason := "Error"
	switch {
	case f.Vanished:
		f.Code, reason = 255, reasonUnknown
	case f.OOMKilled:
		reason = reasonOOMKilled
	case f.Code == 0:
		reason = "Completed"
	}
	p.recordExit(now, c, f.Code, cause{reason, f.Message}, f.FinishedAt)
	p.reportExit(c, f)
	p.decideRestart(now, c, p.exitedForPodStop(c))
	if f.ShimDied {
		SandboxLost{}.apply(p, now)
	}
}

// exitedForPodStop reports whether the pod's stop explains c's exit. A sidecar that
// exits before its signal has crashed.
func (p *Pod) exitedForPodStop(c *container) bool {
	stop := c.Run.Stop
	return p.s.Stop != nil && stop != nil && (c.role != sidecar || stop.Signal != nil)
}

func (f StartFailed) apply(p *Pod, now Instant) {
	if !p.finishOp(f.Op) {
		return
	}
	c := p.containerNamed(f.Op.Container)
	p.newRun(now, c, f.ContainerID, time.Unix(0, 0).UTC())
	p.recordExit(now, c, 128, cause{reasonStartError, f.Message}, now.Wall)
	p.warn(now.Wall, c.Name, "Failed", "Error: "+f.Message)
	p.decideRestart(now, c, false)
}

func (p *Pod) recordExit(now Instant, c *container, code int32, why cause, at time.Time) {
	if limit := maxTerminationMessages / len(p.s.Containers); len(why.Message) > limit {
		why.Message = why.Message[:limit]
	}
	c.Run.Exit = &v1.ContainerStateTerminated{
		ExitCode: code, Reason: why.Reason, Message: strings.ToValidUTF8(why.Message, ""), ContainerID: c.Run.ID,
		StartedAt: apiTime(c.Run.StartedAt), FinishedAt: apiTime(at),
	}
	c.Run.FinishedAt = at
	p.s.DeadContainers = append(p.s.DeadContainers, deadContainer{Container: c.Name, Run: c.Run.Number, Since: now.Mono})
}

func apiTime(t time.Time) metav1.Time { return metav1.NewTime(t.Truncate(time.Second)) }

func (f Exited) sharers() string { return fmt.Sprintf("%d pods shared it", f.ShimNeighbours+1) }

func (p *Pod) reportExit(c *container, f Exited) {
	exit, stop := c.Run.Exit, c.Run.Stop
	message := fmt.Sprintf("Container %s exited with code %d (%s)", c.Name, exit.ExitCode, exit.Reason)
	switch {
	case f.ShimDied:
		message += " because the pod's containerd shim died"
		if f.ShimNeighbours > 0 {
			message += ": " + f.sharers()
		}
	case stop != nil && stop.Kill != nil && stop.Kill.Name != "":
		message += " after SIGKILL"
	case stop != nil && stop.Signal != nil && stop.Signal.Name != "":
		message += fmt.Sprintf(" %v after %s", max(0, c.Run.FinishedAt.Sub(stop.Signal.At)).Round(time.Millisecond), stop.Signal.Name)
	}
	if exit.ExitCode == 0 || p.exitedForPodStop(c) && stop.Cause == byPod || stop != nil && stop.Cause == byUpdate {
		p.normal(c.Run.FinishedAt, c.Name, "Exited", message)
	} else {
		p.warn(c.Run.FinishedAt, c.Name, "Exited", message)
	}
}
