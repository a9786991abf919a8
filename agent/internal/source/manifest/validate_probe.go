package manifest

import (
	"iter"
	"math"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"podherd/internal/lazy"
	"podherd/lifecycle/podspec"
)

const onlySidecars = "may not be set for init containers without restartPolicy=Always"

// validateProbesAndHooks checks a container's probes and hooks.
func validateProbesAndHooks(r *report, path string, c *v1.Container, spec *v1.PodSpec, plainInit bool) {
	for name, probe := range probesOf(c) {
		if plainInit {
			r.fail(path+"."+name, onlySidecars)
		} else {
			validateProbe(r, path+"."+name, c, probe)
		}
	}
	if c.Lifecycle == nil || *c.Lifecycle == (v1.Lifecycle{}) {
		return
	}
	path += ".lifecycle"
	if plainInit {
		r.fail(path, onlySidecars)
		return
	}
	validateHook(r, path+".postStart", c, c.Lifecycle.PostStart, *spec.TerminationGracePeriodSeconds)
	validateHook(r, path+".preStop", c, c.Lifecycle.PreStop, *spec.TerminationGracePeriodSeconds)
	if signal := c.Lifecycle.StopSignal; signal != nil {
		if spec.OS == nil {
			r.fail(path+".stopSignal", `needs "os: {name: linux}" in the pod's spec`)
		}
		if unix.SignalNum(string(*signal)) == 0 && !otherSignals().MatchString(string(*signal)) {
			r.fail(path+".stopSignal", "%q is not a signal name such as SIGTERM or SIGQUIT", *signal)
		}
	}
}

// probesOf yields the probes that are set, by field name and always in one order.
func probesOf(c *v1.Container) iter.Seq2[string, *v1.Probe] {
	names := []string{"startupProbe", "readinessProbe", "livenessProbe"}
	return func(yield func(string, *v1.Probe) bool) {
		for i, probe := range []*v1.Probe{c.StartupProbe, c.ReadinessProbe, c.LivenessProbe} {
			if probe != nil && !yield(names[i], probe) {
				return
			}
		}
	}
}

var otherSignals = lazy.Regexp(`^SIG(CLD|IOT|POLL|RTMIN(\+([1-9]|1[0-5]))?|RTMAX(-([1-9]|1[0-4]))?)$`)

func validateProbe(r *report, path string, c *v1.Container, probe *v1.Probe) {
	exactlyOne(r, path, &probe.ProbeHandler)
	validateExec(r, path+".exec", probe.Exec)
	validateHTTPGet(r, path+".httpGet", c, probe.HTTPGet)
	if probe.TCPSocket != nil {
		validatePort(r, path+".tcpSocket.port", c, probe.TCPSocket.Port)
	}
	if probe.GRPC != nil {
		between(r, path+".grpc.port", probe.GRPC.Port, 1, 65535)
		oneOf(r, path+".grpc.mode", probe.GRPC.Mode, "Plaintext", "TLS")
	}
	for _, n := range []struct {
		name  string
		value int32
	}{
		{"initialDelaySeconds", probe.InitialDelaySeconds}, {"timeoutSeconds", probe.TimeoutSeconds}, {"periodSeconds", probe.PeriodSeconds},
		{"successThreshold", probe.SuccessThreshold}, {"failureThreshold", probe.FailureThreshold},
	} {
		if n.value < 0 {
			r.fail(path+"."+n.name, "cannot be negative")
		}
	}
	readiness := probe == c.ReadinessProbe
	if !readiness && probe.SuccessThreshold > 1 {
		r.fail(path+".successThreshold", "must be 1 for liveness and startup probes")
	}
	if grace := probe.TerminationGracePeriodSeconds; grace != nil && readiness {
		r.fail(path+".terminationGracePeriodSeconds", "may not be set for a readiness probe, which stops nothing")
	} else if grace != nil {
		between(r, path+".terminationGracePeriodSeconds", *grace, 1, math.MaxInt32)
	}
}

func validateHook(r *report, path string, c *v1.Container, hook *v1.LifecycleHandler, grace int64) {
	if hook == nil {
		return
	}
	exactlyOne(r, path, hook)
	validateExec(r, path+".exec", hook.Exec)
	validateHTTPGet(r, path+".httpGet", c, hook.HTTPGet)
	if hook.TCPSocket != nil {
		validatePort(r, path+".tcpSocket.port", c, hook.TCPSocket.Port)
		r.note(path+".tcpSocket", "a tcpSocket hook always fails, as on Kubernetes; use exec, httpGet or sleep")
	}
	if hook.Sleep != nil && (hook.Sleep.Seconds < 0 || hook.Sleep.Seconds > grace) {
		r.fail(path+".sleep.seconds", "must be from 0 to the pod's terminationGracePeriodSeconds (%d), not %d", grace, hook.Sleep.Seconds)
	}
}

func validateExec(r *report, path string, exec *v1.ExecAction) {
	if exec == nil {
		return
	}
	if len(exec.Command) == 0 {
		r.fail(path+".command", "is required")
	}
	validateArguments(r, path+".command", exec.Command)
}

func validateHTTPGet(r *report, path string, c *v1.Container, get *v1.HTTPGetAction) {
	if get == nil {
		return
	}
	validatePort(r, path+".port", c, get.Port)
	oneOf(r, path+".scheme", &get.Scheme, "HTTP", "HTTPS")
	oneOf(r, path+".protocol", get.Protocol, "HTTP1", "HTTP2")
	if get.Protocol != nil && *get.Protocol == v1.HTTPProtocolHTTP2 && get.Scheme == v1.URISchemeHTTPS {
		r.fail(path+".protocol", "HTTP2 goes only with the scheme HTTP; with HTTPS leave it out, and HTTP/2 is used if the server offers it")
	}
	for i, header := range get.HTTPHeaders {
		at := item(path+".httpHeaders", i)
		r.name(at+".name", header.Name, headerName)
		if strings.ContainsAny(header.Value, "\r\n\x00") {
			r.fail(at+".value", "cannot contain a line break or a NUL character")
		}
	}
}

func validatePort(r *report, path string, c *v1.Container, port intstr.IntOrString) {
	if port.Type == intstr.Int {
		between(r, path, port.IntVal, 1, 65535)
		return
	}
	if _, err := strconv.Atoi(port.StrVal); err == nil {
		r.fail(path, "%q in quotes is read as a port's name; remove the quotes", port.StrVal)
		return
	}
	r.name(path, port.StrVal, portName)
	if _, err := podspec.Port(c, port); err != nil {
		r.note(path, "%v, so this can never succeed", err)
	}
}
