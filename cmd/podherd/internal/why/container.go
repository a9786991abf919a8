package why

import (
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle"
	"podherd/lifecycle/podspec"
)

// recent is how long an exit counts as part of a loop. It is also when a back-off is forgotten.
const recent = 10 * time.Minute

// container explains a container of a pod that has its sandbox and is not stopping.
func (f history) container(c *v1.Container) (findings []Finding) {
	status, exit := f.status(c.Name), f.lastExit(c)
	run, waiting := int(status.RestartCount), status.State.Waiting
	hook := f.last(c.Name, run, lifecycle.MomentHook, "postStart")
	live := status.State.Running != nil || hook.ok && (!exit.ok || exit.Run != run)
	plainInit := f.isInit(c) && !podspec.IsSidecar(c)
	// An exit that the pod's own stop or a reboot explains is no fault of the container.
	own := exit.ok && exit.Cause != lifecycle.CausePod && exit.Cause != lifecycle.CauseReboot && (failed(exit.Moment) || !plainInit)

	switch pull := f.last(c.Name, anyRun, lifecycle.MomentPull); {
	case plainInit && status.Ready:
		return nil
	case waiting != nil && strings.Contains(waiting.Reason, "Image"):
		return []Finding{f.image(c, waiting)}
	case waiting != nil && strings.HasPrefix(waiting.Reason, "CreateContainer"):
		return []Finding{f.notCreated(c, waiting)}
	case !live && own && (waiting != nil || failed(exit.Moment)):
		return []Finding{f.exit(c, exit)}
	case !live && waiting != nil && pull.index > f.last(c.Name, anyRun, lifecycle.MomentPulled).index:
		return []Finding{{
			Severity: Problem, Reason: "Pulling", Container: c.Name, Evidence: f.evidence(pull),
			Cause:   fmt.Sprintf("The image of %s has been on its way%s; nothing has failed.", f.containerName(c), f.since(pull)),
			Changes: []Change{advise("Wait. A large image, or a slow registry, can take minutes.")},
		}}
	case status.State.Terminated != nil && !f.isInit(c):
		return []Finding{{Severity: Problem, Reason: "Completed", Container: c.Name, Evidence: f.evidence(exit),
			Cause: sentence("%s has finished, and a pod is ready only while all of its containers run.", f.containerName(c))}}
	case !live:
		return nil // it waits for its turn
	}

	if stop := f.last(c.Name, run, lifecycle.MomentStop); stop.ok {
		if findings = []Finding{f.stoppedFor(c, stop)}; f.now.Sub(stop.At) >= slowStep {
			findings = append(findings, f.stopping(c)...)
		}
		return findings
	}
	if own {
		finding := f.exit(c, exit)
		if f.now.Sub(exit.At) > recent || status.Ready && run < 2 {
			finding.Severity = Warning
		}
		findings = append(findings, finding)
	}
	switch {
	case hook.ok && !f.last(c.Name, run, lifecycle.MomentHookEnded, "postStart").ok && waiting != nil:
		finding := f.finding("PostStartRunning", c, run)
		finding.Cause = fmt.Sprintf("The postStart hook of %s has been running%s.%s", f.containerName(c), f.since(hook), f.blockedContainers(c))
		finding.Evidence = f.evidence(hook)
		finding.Changes = []Change{f.changeIn(c, "lifecycle.postStart", "The hook has no time limit: make sure that it ends.")}
		return append(findings, finding)
	case plainInit:
		return append(findings, f.initRunning(c, run))
	case own && findings[0].Severity == Problem && (exit.Cause == lifecycle.CauseStartup || exit.Cause == lifecycle.CauseLiveness):
		return findings // the probe's failure has been told
	case c.StartupProbe != nil && (status.Started == nil || !*status.Started):
		return append(findings, f.probeNotPassed(c, run, "startup", c.StartupProbe))
	case c.ReadinessProbe != nil && !status.Ready:
		return append(findings, f.probeNotPassed(c, run, "readiness", c.ReadinessProbe))
	}
	return findings
}

// blockedContainers is a sentence about the containers after c that have not started.
func (f history) blockedContainers(c *v1.Container) string {
	all := podspec.Containers(&f.Pod.Spec)
	var held []string
	for _, later := range all[slices.IndexFunc(all, func(other *v1.Container) bool { return other.Name == c.Name })+1:] {
		if s := f.status(later.Name); s.State.Waiting != nil && s.ContainerID == "" && s.LastTerminationState.Terminated == nil {
			held = append(held, later.Name)
		}
	}
	if len(held) == 0 {
		return ""
	}
	return " That holds back " + strings.Join(held, ", ") + "."
}

func (f history) initRunning(c *v1.Container, run int) Finding {
	start := f.last(c.Name, run, lifecycle.MomentStarted)
	finding := f.finding("InitRunning", c, run)
	finding.Cause = sentence("%s has been running%s and has not finished.%s", f.containerName(c), f.since(start), f.blockedContainers(c))
	if finding.Evidence = f.evidence(start); len(finding.Output) == 0 {
		finding.Evidence = append(finding.Evidence, "It has written no output.")
	}
	finding.Changes = []Change{f.changeIn(c, "", `It must exit with 0 before the next container starts: see what it waits for. If it is meant to keep running, give it "restartPolicy: Always".`)}
	return finding
}

// probeNotPassed explains a running container that a startup or readiness probe has not let through.
func (f history) probeNotPassed(c *v1.Container, run int, name string, probe *v1.Probe) Finding {
	start, failure := f.last(c.Name, run, lifecycle.MomentStarted), f.last(c.Name, run, lifecycle.MomentProbeFailed, name)
	lost := f.last(c.Name, run, lifecycle.MomentNotReady)
	finding := f.finding("NotReady", c, run)
	switch {
	case name == "startup" && f.isInit(c) && f.blockedContainers(c) != "":
		finding.Reason = "SidecarNotStarted"
		finding.Cause = sentence("%s has been running%s, and its startup probe has not passed.%s", f.containerName(c), f.since(start), f.blockedContainers(c))
	case name == "startup":
		finding.Reason = "NotStarted"
		finding.Cause = sentence("%s has been running%s, and its startup probe has not passed.", f.containerName(c), f.since(start))
	case lost.ok:
		finding.Cause = sentence("%s was ready, but its readiness probe has kept it unready%s.", f.containerName(c), f.since(lost))
	default:
		finding.Cause = sentence("%s has been running%s, and its readiness probe has not made it ready.", f.containerName(c), f.since(start))
	}
	finding.Evidence = append(f.evidence(start, failure, lost), describeProbe(name, probe))
	if !failure.ok {
		finding.Evidence = append(finding.Evidence, "No check has failed yet.")
		finding.Changes = []Change{f.changeIn(c, name+"Probe", "Wait: the first check comes %ds after the start.", probe.InitialDelaySeconds)}
		return finding
	}
	message := failure.Detail
	// The timeline has the first failure of a series, and the events have the latest.
	for _, e := range f.Events {
		latest, ok := strings.CutPrefix(e.Message, sentence("%s probe failed: ", name))
		if ok && e.InvolvedObject.FieldPath == podspec.FieldPath(&f.Pod.Spec, c.Name) && e.LastTimestamp.After(failure.At) {
			message = latest
		}
	}
	if strings.TrimSpace(message) != strings.TrimSpace(failure.Detail) {
		finding.Evidence = append(finding.Evidence, "Its latest failure: "+message)
	}
	finding.Changes = []Change{f.probeAdvice(c, name, probe, message)}
	return finding
}

func describeProbe(name string, probe *v1.Probe) string {
	var action string
	switch {
	case probe.HTTPGet != nil:
		path, _, _ := strings.Cut(probe.HTTPGet.Path, "?")
		action = fmt.Sprintf("gets %s on port %s", path, probe.HTTPGet.Port.String())
	case probe.TCPSocket != nil:
		action = "connects to port " + probe.TCPSocket.Port.String()
	case probe.GRPC != nil:
		action = fmt.Sprint("asks for gRPC health on port ", probe.GRPC.Port)
	case probe.Exec != nil:
		action = fmt.Sprintf("runs %.80q", strings.Join(probe.Exec.Command, " "))
	}
	return fmt.Sprintf("The %s probe %s every %ds (failureThreshold %d).", name, action, probe.PeriodSeconds, probe.FailureThreshold)
}

// asksWrongPath reports whether a probe's failure is an answer that blames the request, not the server's health.
func asksWrongPath(probe *v1.Probe, message string) bool {
	return probe.HTTPGet != nil && mentions(message, "statuscode: 404", "statuscode: 401", "statuscode: 403", "statuscode: 405", "statuscode: 410")
}

func (f history) probeAdvice(c *v1.Container, name string, probe *v1.Probe, message string) Change {
	field, advice := name+"Probe", "Mend what the check finds, or correct the probe if it asks the wrong thing."
	switch network := probe.Exec == nil; {
	case network && mentions(message, "connection refused"):
		advice = "Nothing listens at that address. Check the port, and that the program listens on 0.0.0.0 and not only on 127.0.0.1."
	case network && mentions(message, "statuscode: 404", "statuscode: 410"):
		field, advice = field+".httpGet.path", "The server answers, but does not know this path."
	case network && mentions(message, "statuscode: 405"):
		field, advice = field+".httpGet.path", "The server answers, but takes no GET at this path."
	case network && mentions(message, "statuscode: 401", "statuscode: 403"):
		field, advice = field+".httpGet.path", "The server refuses the probe: use a path that needs no credentials."
	case network && mentions(message, "timeout", "deadline exceeded") || strings.HasPrefix(message, "command timed out"):
		field, advice = field+".timeoutSeconds", fmt.Sprintf("No answer came within %ds. Raise this if the program is only slow.", probe.TimeoutSeconds)
	case !network && mentions(message, "executable file not found"):
		field, advice = field+".exec.command", "The probe's program is not in the image."
	}
	return f.changeIn(c, field, "%s", advice)
}
