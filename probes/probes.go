// Package probes runs one check or one hook against a container, by
// Kubernetes' rules. It keeps no state: when to probe, and what a series of
// results means, is decided in package lifecycle (probe.go).
//
// Network checks come from the calling process and need nothing in the image.
// Check blocks for at most three of the probe's timeouts and RunHook until the
// hook ends; both return promptly when their context ends, and leave no
// connection behind. Read Check and Outcome first.
package probes

import (
	"context"
	"errors"
	"net"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"podherd/lifecycle/podspec"
)

const (
	attempts  = 3
	maxOutput = 10 << 10

	// Apps and access-log filters recognise probes by these.
	probeUserAgent = "kube-probe/1.36"
	hookUserAgent  = "kube-lifecycle/1.36"
)

// Target is the container that a check or hook runs against.
type Target struct {
	Container *v1.Container // for named ports and $(VAR) references
	IP        string        // the pod's address
	Exec      ExecFunc
}

// Outcome is the result of one check.
type Outcome int

const (
	// Success means that the container passed.
	Success Outcome = iota
	// Warning is a success whose last answer was a redirect that was not followed.
	Warning
	// Failure counts against the container.
	Failure
	// Error means that the check could not be made. It says nothing about the container.
	Error
)

// String returns the outcome's name in lower case.
func (o Outcome) String() string {
	switch o {
	case Success:
		return "success"
	case Warning:
		return "warning"
	case Failure:
		return "failure"
	case Error:
		return "error"
	}
	return "outcome " + strconv.Itoa(int(o))
}

// Result is an outcome and, unless that is Success, its cause. Message may
// hold raw output of the container.
type Result struct {
	Outcome Outcome
	Message string
}

// Check runs a defaulted probe once. A check that could not be made is tried
// three times in all before it yields Error.
func Check(ctx context.Context, probe *v1.Probe, t Target) Result {
	var result Result
	for range attempts {
		result = attempt(ctx, probe, t)
		if ctx.Err() != nil {
			return errorResult(ctx.Err())
		}
		if result.Outcome != Error {
			break
		}
	}
	return result
}

func attempt(ctx context.Context, probe *v1.Probe, t Target) Result {
	timeout := time.Duration(probe.TimeoutSeconds) * time.Second
	if probe.Exec != nil {
		return checkExec(ctx, probe.Exec, t, timeout)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	switch {
	case probe.HTTPGet != nil:
		return checkHTTP(ctx, probe.HTTPGet, t)
	case probe.TCPSocket != nil:
		return checkTCP(ctx, probe.TCPSocket, t)
	case probe.GRPC != nil:
		return checkGRPC(ctx, probe.GRPC, t, timeout)
	}
	return errorResult(errors.New("the probe has no handler"))
}

// RunHook runs an exec or httpGet hook to its end. Only ctx bounds it. A
// tcpSocket hook always fails, as on Kubernetes, and a sleep hook is refused:
// its timer belongs to the caller.
func RunHook(ctx context.Context, hook *v1.LifecycleHandler, t Target) error {
	switch {
	case hook.Exec != nil:
		return runExecHook(ctx, hook.Exec, t)
	case hook.HTTPGet != nil:
		return runHTTPHook(ctx, hook.HTTPGet, t)
	case hook.TCPSocket != nil:
		return errors.New("tcpSocket is not supported as a hook: use exec, httpGet or sleep")
	case hook.Sleep != nil:
		return errors.New("a sleep hook is timed by the caller, not run")
	}
	return errors.New("the hook has no handler")
}

// address is where to connect: host, or else the pod.
func (t Target) address(host string, port intstr.IntOrString) (string, error) {
	number, err := podspec.Port(t.Container, port)
	if err != nil {
		return "", err
	}
	if host == "" {
		host = t.IP
	}
	if host == "" { // dialling ":80" would check the node instead
		return "", errors.New("the pod has no IP address")
	}
	return net.JoinHostPort(host, strconv.Itoa(number)), nil
}

func errorResult(err error) Result { return Result{Error, err.Error()} }
