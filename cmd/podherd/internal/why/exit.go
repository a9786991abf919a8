package why

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/cmd/podherd/internal/timeline"
	"podherd/internal/lazy"
	"podherd/lifecycle"
	"podherd/lifecycle/podspec"
)

var program = lazy.Regexp(`exec: \\?"(.*?)\\?":` + "|(?:executable file|the path) `(.*?)` ") // runc's words, then crun's

func (f history) lastExit(c *v1.Container) entry {
	return f.last(c.Name, anyRun, lifecycle.MomentExited)
}

// withExits adds the exits that only the status knows of, as after a full disk or a power cut.
func (f history) withExits() history {
	for _, c := range podspec.Containers(&f.Pod.Spec) {
		status := f.status(c.Name)
		run, end := int(status.RestartCount), cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
		if status.State.Running != nil {
			run--
		}
		if known := f.lastExit(c); end == nil || known.ok && !known.At.Before(end.FinishedAt.Time) {
			continue
		}
		cause := map[string]string{"OOMKilled": lifecycle.CauseOOM, "StartError": lifecycle.CauseStartError}[end.Reason]
		f.Moments = append(slices.Clip(f.Moments), lifecycle.Moment{
			At: end.FinishedAt.Time, Kind: lifecycle.MomentExited, Container: c.Name, Run: run, Code: &end.ExitCode, Cause: cause, Detail: end.Message,
		})
	}
	return f
}

func failed(exit lifecycle.Moment) bool {
	return exit.Cause != lifecycle.CausePod && exit.Cause != lifecycle.CauseUpdate && (exit.Cause != lifecycle.CauseItself && exit.Cause != "" || timeline.ExitCode(exit) != 0)
}

// exit explains the end of a run that the pod's stop does not.
func (f history) exit(c *v1.Container, exit entry) Finding {
	finding, code := f.finding("Crashed", c, exit.Run), timeline.ExitCode(exit.Moment)
	finding.Evidence = f.evidence(exit)
	change := func(field, format string, args ...any) {
		finding.Changes = append(finding.Changes, f.changeIn(c, field, format, args...))
	}
	switch stop := f.last(c.Name, exit.Run, lifecycle.MomentStop); {
	case exit.Cause == lifecycle.CauseOOM:
		f.outOfMemory(c, &finding)
	case exit.Cause == lifecycle.CauseStartError:
		f.notLaunched(c, exit.Detail, &finding)
	case exit.Cause == lifecycle.CauseLiveness || exit.Cause == lifecycle.CauseStartup || exit.Cause == lifecycle.CausePostStart:
		stop.Cause, stop.Run = exit.Cause, exit.Run
		finding = f.stoppedFor(c, stop)
		finding.Evidence = append(finding.Evidence, f.evidence(exit)...)
	case exit.Cause == "":
		finding.Reason, finding.Cause = "Exited", sentence("%s exited with code %d. The timeline has no record of why.", f.containerName(c), code)
	case exit.Cause != lifecycle.CauseItself:
		finding.Reason, finding.Cause = "Interrupted", sentence("%s was cut short by something outside the pod.", f.containerName(c))
		finding.Changes = []Change{advise(`See "journalctl -u containerd" and the kernel's log for that time.`)}
	case code == 0:
		finding.Reason, finding.Cause = "ExitsAtOnce", sentence("%s exits with code 0, and its restart policy starts it again.", f.containerName(c))
		change("command", `A server must stay in the foreground. Work that is meant to end needs "restartPolicy: OnFailure", or a Job.`)
	case code == 127 && mentions(strings.Join(finding.Output, "\n"), "not found", "no such file"):
		finding.Reason, finding.Cause = "MissingBinary", sentence("%s exited with code 127, which is how a shell or a loader says that a program or library is missing.", f.containerName(c))
		change("command", "Its output names what is missing. Correct the command, or use an image that has it.")
	case mentions(strings.Join(finding.Output, "\n"), "exec format error"):
		finding.Reason, finding.Cause = "WrongFormat", sentence("%s has a program that this machine cannot run.", f.containerName(c))
		change("image", "Use an image built for this node's architecture. A script needs a #! line.")
	default:
		finding.Cause = sentence("%s crashed: it exited by itself with code %d after %s.", f.containerName(c), code, roundedSpan(exit.Length()))
		if signal := timeline.SignalOf(code); signal != "" {
			finding.Cause += fmt.Sprintf(" That code usually means %s, which podherd did not send.", signal)
		}
		if len(finding.Output) == 0 {
			finding.Evidence = append(finding.Evidence, "It wrote no output.")
			change("", "Check its command, arguments and environment.")
		} else {
			change("", "Mend what its output complains of; %s shows all of it.", f.logsCommand(c, exit.Run))
		}
	}
	finding.Evidence = append(finding.Evidence, f.restarts(c, exit)...)
	return finding
}

func (f history) restarts(c *v1.Container, exit entry) []string {
	var lines []string
	status := f.status(c.Name)
	if status.RestartCount > 0 {
		lines = append(lines, "It has been restarted "+count(int(status.RestartCount), "time")+".")
	}
	backOff := f.last(c.Name, exit.Run, lifecycle.MomentBackOff)
	if left := exit.At.Add(backOff.Length()).Sub(f.now); backOff.ok && left > 0 && status.State.Waiting != nil && !f.Gone {
		lines = append(lines, fmt.Sprintf("The next try is in %s (CrashLoopBackOff).", roundedSpan(max(left, time.Second))))
	}
	if len(lines) == 0 {
		return nil
	}
	return []string{strings.Join(lines, " ")}
}

func (f history) notLaunched(c *v1.Container, message string, finding *Finding) {
	field, name := "command", ""
	if len(c.Command) == 0 && len(c.Args) > 0 {
		field = "args"
	} else if len(c.Command) == 0 {
		field = "image"
	}
	if match := program().FindStringSubmatch(message); match != nil {
		name = match[1] + match[2]
	}
	advice := "Correct what the error names."
	switch {
	case name != "" && mentions(message, "not found", "no such file"):
		finding.Reason, finding.Cause = "MissingBinary", fmt.Sprintf("The program of %s, %q, is not in its image %s.", f.containerName(c), name, c.Image)
		if advice = "Correct the program's name or path, or use an image that has it."; strings.Contains(name, " ") {
			advice = "The whole text is taken as one program's name. Give each word as an item of its own."
		}
	case name != "" && mentions(message, "permission denied", "is not executable"):
		finding.Reason, finding.Cause = "NotExecutable", fmt.Sprintf("The program of %s, %q, may not be executed.", f.containerName(c), name)
		advice = "Make the file executable for the container's user, or run it through its interpreter."
	default:
		finding.Reason, finding.Cause, field = "CannotLaunch", sentence("%s cannot be launched.", f.containerName(c)), ""
	}
	finding.Changes = []Change{f.changeIn(c, field, "%s", advice)}
}

// stoppedFor explains why podherd stopped a run of a pod that goes on.
func (f history) stoppedFor(c *v1.Container, stop entry) Finding {
	finding, start := f.finding("PostStartFailed", c, stop.Run), f.last(c.Name, stop.Run, lifecycle.MomentStarted)
	probe := c.LivenessProbe
	if stop.Cause == lifecycle.CauseStartup {
		probe = c.StartupProbe
	}
	if stop.Cause == lifecycle.CausePostStart || probe == nil {
		finding.Cause = fmt.Sprintf("podherd stopped %s because its postStart hook failed.", f.containerName(c))
		finding.Evidence = f.evidence(f.last(c.Name, stop.Run, lifecycle.MomentHookEnded, "postStart"))
		finding.Changes = []Change{f.changeIn(c, "lifecycle.postStart", "Mend the hook. It runs as soon as the container starts, which may be before the program listens.")}
		return finding
	}
	age := ""
	if start.ok && stop.ok {
		age = " " + roundedSpan(stop.At.Sub(start.At)) + " after its start"
	}
	finding.Evidence = append([]string{describeProbe(stop.Cause, probe)}, f.evidence(start, f.last(c.Name, stop.Run, lifecycle.MomentProbePassed, stop.Cause), stop)...)
	finding.Changes = []Change{f.probeAdvice(c, stop.Cause, probe, stop.Detail)}
	up := f.last(c.Name, stop.Run, lifecycle.MomentReady).ok || c.StartupProbe != nil
	switch {
	case stop.Cause == lifecycle.CauseLiveness && stop.NeverPassed && !up && asksWrongPath(probe, stop.Detail):
		finding.Reason = "LivenessBeforeUp"
		finding.Cause = fmt.Sprintf("podherd stopped %s%s because its liveness probe failed. The probe never passed in that run, although the server was up and answered it.", f.containerName(c), age)
		finding.Changes = append(finding.Changes, f.changeIn(c, "startupProbe", "If the path is right and works only later, add a startupProbe with the same check."))
	case stop.Cause == lifecycle.CauseStartup:
		finding.Reason = "StartupKill"
		finding.Cause = fmt.Sprintf("podherd stopped %s%s because its startup probe never passed.%s", f.containerName(c), age, f.blockedContainers(c))
		finding.Changes = append(finding.Changes, f.changeIn(c, "startupProbe.failureThreshold", "If it only needs longer to start, raise this."))
	case stop.NeverPassed && !up:
		finding.Reason = "LivenessBeforeUp"
		finding.Cause = fmt.Sprintf("podherd stopped %s%s because its liveness probe failed. The probe never passed in that run: either it fires before the program is up, or it asks the wrong thing.", f.containerName(c), age)
		finding.Changes = append([]Change{f.changeIn(c, "startupProbe",
			"If the program needs longer to start, add a startupProbe with the same check and a generous failureThreshold. Liveness then waits for it.")}, finding.Changes...)
	case stop.NeverPassed:
		finding.Reason = "LivenessKill"
		finding.Cause = fmt.Sprintf("podherd stopped %s%s because its liveness probe failed. Another probe had passed, but this one never did.", f.containerName(c), age)
	default:
		finding.Reason = "LivenessKill"
		finding.Cause = fmt.Sprintf("podherd stopped %s%s because its liveness probe, which had been passing, began to fail. It did not crash.", f.containerName(c), age)
	}
	return finding
}
