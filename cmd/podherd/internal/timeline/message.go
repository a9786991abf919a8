package timeline

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"podherd/lifecycle"
)

// Duration rounds a duration to what a person cares about.
func Duration(d time.Duration) string {
	if d >= time.Minute {
		return d.Round(time.Second).String()
	}
	return max(0, d).Round(time.Millisecond).String()
}

// earlier finds the last moment of a kind before i, in the same run.
func earlier(moments []lifecycle.Moment, i int, kind lifecycle.MomentKind) (lifecycle.Moment, bool) {
	for _, m := range slices.Backward(moments[:i]) {
		if m.Kind == kind && m.Container == moments[i].Container && m.Run == moments[i].Run {
			return m, true
		}
	}
	return lifecycle.Moment{}, false
}

// EndsShutdown reports whether moments[i], at which a pod has stopped, ends a stop that was decided, with no reboot since.
func EndsShutdown(moments []lifecycle.Moment, i int) bool {
	for _, m := range slices.Backward(moments[:i]) {
		if m.Kind == lifecycle.MomentStop && m.Container == "" {
			return true
		} else if m.Kind == lifecycle.MomentStopped || m.Kind == lifecycle.MomentResumed && m.Cause == lifecycle.CauseReboot {
			break
		}
	}
	return false
}

func withDetail(text, detail string) string {
	if detail = strings.TrimSpace(detail); detail != "" {
		return text + ": " + detail
	}
	return text
}

var fixedMessages = map[lifecycle.MomentKind]string{
	lifecycle.MomentQueued:    "asks for room on the node",
	lifecycle.MomentHeld:      "must wait",
	lifecycle.MomentAdmitted:  "admitted",
	lifecycle.MomentSandbox:   "volumes and network ready",
	lifecycle.MomentWithdrawn: "out of its Services",
	lifecycle.MomentGone:      "gone",
	lifecycle.MomentPull:      "getting image",
	lifecycle.MomentReady:     "ready",
	lifecycle.MomentNotReady:  "no longer ready",
	lifecycle.MomentKill:      "SIGKILL sent: the grace period is over",
	lifecycle.MomentSurvived:  "still there after SIGKILL",
}

var failureMessages = map[lifecycle.OpKind]string{
	lifecycle.CreateSandbox: "cannot set up volumes and network",
	lifecycle.Pull:          "cannot get the image",
	lifecycle.Start:         "cannot be created",
	lifecycle.Release:       "cannot be cleaned up",
	lifecycle.RemoveSandbox: "cannot be cleaned up",
	lifecycle.RemovePod:     "cannot delete its data",
	lifecycle.Signal:        "cannot be signalled",
	lifecycle.Kill:          "cannot be sent SIGKILL",
}

// Message says what moments[i] means, given those before it. The result is not escaped.
func Message(moments []lifecycle.Moment, i int) string {
	m := moments[i]
	after := func(kind lifecycle.MomentKind) string {
		if began, ok := earlier(moments, i, kind); ok && m.Skipped == 0 {
			return " after " + Duration(m.At.Sub(began.At))
		}
		return ""
	}
	switch m.Kind {
	case lifecycle.MomentResumed:
		if m.Cause == lifecycle.CauseReboot {
			return "the machine has restarted"
		}
		return "the agent has restarted"
	case lifecycle.MomentStopped:
		if !EndsShutdown(moments, i) {
			return "all containers stopped"
		}
		return "all containers stopped" + after(lifecycle.MomentStop)
	case lifecycle.MomentFinished:
		return withDetail("finished as "+m.Name, m.Detail)
	case lifecycle.MomentPulled:
		return withDetail("image ready"+after(lifecycle.MomentPull), m.Detail)
	case lifecycle.MomentStarted:
		if m.Run > 0 {
			return fmt.Sprintf("started (restart %d)", m.Run)
		}
		return "started"
	case lifecycle.MomentHook:
		return m.Name + " hook began"
	case lifecycle.MomentHookEnded:
		how := map[string]string{"": "ended", lifecycle.CauseFailed: "failed", lifecycle.CauseDeadline: "ran out of grace period"}[m.Cause]
		return withDetail(m.Name+" hook "+cmp.Or(how, "was cut short")+after(lifecycle.MomentHook), m.Detail)
	case lifecycle.MomentProbePassed:
		return m.Name + " probe passed"
	case lifecycle.MomentProbeFailed:
		return withDetail(m.Name+" probe failed", m.Detail)
	case lifecycle.MomentStop:
		return stopMessage(m)
	case lifecycle.MomentSignal:
		return signalMessage(m)
	case lifecycle.MomentExited:
		return exitMessage(moments, i)
	case lifecycle.MomentBackOff:
		return "waits " + Duration(m.Length()) + " before its restart"
	case lifecycle.MomentFailed:
		return withDetail(cmp.Or(failureMessages[lifecycle.OpKind(m.Name)], m.Name+" failed"), m.Detail)
	default:
		return withDetail(cmp.Or(fixedMessages[m.Kind], string(m.Kind)), m.Detail)
	}
}

func stopMessage(m lifecycle.Moment) string {
	text := "stopping"
	if m.Millis > 0 {
		text += " within " + Duration(m.Length())
	}
	switch m.Cause {
	case lifecycle.CauseLiveness, lifecycle.CauseStartup:
		return withDetail(text+" because its "+m.Cause+" probe failed", m.Detail)
	case lifecycle.CausePostStart:
		return text + " because its postStart hook failed"
	}
	return withDetail(text, m.Detail)
}

func signalMessage(m lifecycle.Moment) string {
	text := m.Name + " sent to " + m.Container
	switch m.Handling {
	case lifecycle.Unheard:
		return fmt.Sprintf("%s, whose PID 1 (%s) has no handler for it", text, m.Process)
	case lifecycle.Ignored:
		return fmt.Sprintf("%s, whose main process (%s) is set to ignore it", text, m.Process)
	default:
		return text
	}
}

// ExitCode returns an exit's code, or 0 if it has none.
func ExitCode(m lifecycle.Moment) int32 {
	if m.Code == nil {
		return 0
	}
	return *m.Code
}

// SignalOf names the signal that gives an exit code by convention, or returns "".
func SignalOf(code int32) string {
	if code <= 128 {
		return ""
	}
	return unix.SignalName(syscall.Signal(code - 128))
}

func exitMessage(moments []lifecycle.Moment, i int) string {
	m := moments[i]
	text := fmt.Sprintf("exited with code %d", ExitCode(m))
	switch m.Cause {
	case lifecycle.CauseStartError:
		return withDetail("could not be launched (code 128)", m.Detail)
	case lifecycle.CauseReboot:
		return "found ended after the machine restarted"
	case lifecycle.CauseShim:
		return withDetail(text+" because the pod's containerd shim died", m.Detail)
	case lifecycle.CauseUnknown:
		return "ended, and containerd has lost its exit code"
	case lifecycle.CauseOOM:
		return withDetail(text+" after "+Duration(m.Length())+": out of memory", m.Detail)
	case lifecycle.CauseItself:
		return withDetail(text+" by itself after "+Duration(m.Length()), m.Detail)
	}
	signal, signalled := earlier(moments, i, lifecycle.MomentSignal)
	if _, killed := earlier(moments, i, lifecycle.MomentKill); killed {
		text += " after SIGKILL"
	} else if signalled {
		text += ", " + Duration(m.At.Sub(signal.At)) + " after " + signal.Name
	}
	switch m.Cause {
	case lifecycle.CauseLiveness, lifecycle.CauseStartup:
		text += ", stopped for its " + m.Cause + " probe"
	case lifecycle.CausePostStart:
		text += ", stopped for its postStart hook"
	}
	return withDetail(text, m.Detail)
}
