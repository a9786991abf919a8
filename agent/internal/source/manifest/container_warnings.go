package manifest

import (
	"path"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"

	"podherd/internal/lazy"
)

var (
	endlessLoop = lazy.Regexp(`\bwhile\s+(true|:)\s*[;\n]\s*do\b`)
	mayEnd      = lazy.Regexp(`\b(trap|exec|break|exit|return|kill|source)\b|(^|[;&\n])\s*\.\s|\bset\s+-`)
	onlySleeps  = lazy.Regexp(`^(?:\S*/)?sleep (\d+)s?$`)
	commandLine = lazy.Regexp(`^[\w./-]+ +\S`)
)

// warnOfLikelyMistakes reports what is valid but will probably fail at run time.
func warnOfLikelyMistakes(r *report, at string, c *v1.Container, spec *v1.PodSpec, plainInit bool) {
	warnOfUnsplitCommand(r, at+".command", c.Command)
	script := scriptOf(slices.Concat(c.Command, c.Args))
	endless := len(c.Command) > 0 && endlessLoop().MatchString(script) && !mayEnd().MatchString(script)
	if plainInit {
		if endless {
			r.warn(at+".command", `this loop never ends, so the containers after it will never start; for a sidecar, add "restartPolicy: Always"`)
		}
		return
	}

	grace, hooks := *spec.TerminationGracePeriodSeconds, c.Lifecycle
	if hooks == nil {
		hooks = &v1.Lifecycle{}
	}
	ownPIDs := !spec.HostPID && (spec.ShareProcessNamespace == nil || !*spec.ShareProcessNamespace)
	const noticeable = 5 // seconds
	if endless && ownPIDs && hooks.PreStop == nil && hooks.StopSignal == nil && grace > noticeable {
		r.warn(at+".command", `a shell that is PID 1 does not end on SIGTERM, so each stop will take %ds; begin the script with "trap exit TERM;"`, grace)
	}
	if sleep := sleepOf(hooks.PreStop); sleep > 0 && sleep >= grace {
		r.warn(at+".lifecycle.preStop", "this hook uses the whole grace period of %ds, which leaves the program 2s to stop; raise terminationGracePeriodSeconds", grace)
	}

	if live, ready := c.LivenessProbe, c.ReadinessProbe; live != nil && ready != nil && c.StartupProbe == nil {
		period := int64(live.PeriodSeconds)
		if kill := max(int64(live.InitialDelaySeconds), period) + period*int64(live.FailureThreshold-1); kill < int64(ready.InitialDelaySeconds) {
			r.warn(at+".livenessProbe", "it can kill the container %ds after its start, but the readiness probe expects the start to take %ds; add a startupProbe", kill, ready.InitialDelaySeconds)
		}
	}
	for name, probe := range probesOf(c) {
		warnOfProbe(r, at+"."+name, probe, spec)
	}
}

func warnOfProbe(r *report, at string, probe *v1.Probe, spec *v1.PodSpec) {
	var field, host string
	switch {
	case probe.Exec != nil:
		warnOfUnsplitCommand(r, at+".exec.command", probe.Exec.Command)
	case probe.HTTPGet != nil:
		field, host = ".httpGet.host", probe.HTTPGet.Host
	case probe.TCPSocket != nil:
		field, host = ".tcpSocket.host", probe.TCPSocket.Host
	}
	if !spec.HostNetwork && (host == "localhost" || host == "127.0.0.1") {
		r.warn(at+field, "a probe is sent from the node, so %s is the node and not the pod; remove this field", host)
	}
}

func warnOfUnsplitCommand(r *report, field string, command []string) {
	// An absolute path may well have a space in it.
	if len(command) == 1 && commandLine().MatchString(command[0]) && (command[0][0] != '/' || strings.Contains(command[0], " -")) {
		r.warn(field, "the whole text is taken as one program's name, which will not be found; give each word as an item of its own")
	}
}

// scriptOf returns what "sh -c" is given, or "".
func scriptOf(argv []string) string {
	if len(argv) >= 3 && slices.Contains([]string{"sh", "bash", "ash", "dash"}, path.Base(argv[0])) && argv[1] == "-c" {
		return argv[2]
	}
	return ""
}

// sleepOf returns the seconds of a hook that does nothing but sleep, or 0.
func sleepOf(hook *v1.LifecycleHandler) int64 {
	switch {
	case hook == nil:
	case hook.Sleep != nil:
		return hook.Sleep.Seconds
	case hook.Exec != nil:
		for _, text := range []string{strings.Join(hook.Exec.Command, " "), strings.TrimSpace(scriptOf(hook.Exec.Command))} {
			if match := onlySleeps().FindStringSubmatch(text); match != nil {
				seconds, _ := strconv.ParseInt(match[1], 10, 64) // too many digits give the largest number
				return seconds
			}
		}
	}
	return 0
}
