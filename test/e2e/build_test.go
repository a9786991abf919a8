//go:build root

package e2e

import (
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"podherd/test/internal/node"
)

// Scripts for containers. In a script, "say WORDS" marks "CONTAINER WORDS" in
// the pod's trace. node.Busybox describes mark, await and idle.
const (
	exitsAtOnce = `say start; say exit`
	ignoresTerm = `trap 'say term' TERM; say start; . idle`
)

var exitsOnTerm = stopsAfter(":")

// stopsAfter is a script that runs command between SIGTERM and its exit.
func stopsAfter(command string) string {
	return `trap 'say term; ` + command + `; say exit; exit 0' TERM; say start; . idle`
}

// firstRun is a script that runs command the first time, and is exitsOnTerm from then on.
func firstRun(command string) string {
	return `if mkdir /trace/$NAME.ran 2>/dev/null; then say start; ` + command + `; fi; ` + exitsOnTerm
}

// A part adds to a pod.
type part func(*v1.PodSpec)

func pod(name string, parts ...part) *v1.Pod {
	p := &v1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: metav1.ObjectMeta{Name: name}}
	for _, add := range parts {
		add(&p.Spec)
	}
	return p
}

func app(name, script string, options ...option) part {
	return func(s *v1.PodSpec) { s.Containers = append(s.Containers, container(name, script, options)) }
}

func initStep(name, script string, options ...option) part {
	return func(s *v1.PodSpec) { s.InitContainers = append(s.InitContainers, container(name, script, options)) }
}

func sidecar(name, script string, options ...option) part {
	return initStep(name, script, append(options, ownPolicy(v1.ContainerRestartPolicyAlways))...)
}

// server is an app that runs testserver. The node needs the image node.Server.
func server(options ...option) part {
	return app("server", "exec testserver", append(options, fromImage(node.ServerImage))...)
}

func policy(p v1.RestartPolicy) part { return func(s *v1.PodSpec) { s.RestartPolicy = p } }

func grace(seconds int64) part {
	return func(s *v1.PodSpec) { s.TerminationGracePeriodSeconds = &seconds }
}

func volume(name string, source v1.VolumeSource) part {
	return func(s *v1.PodSpec) { s.Volumes = append(s.Volumes, v1.Volume{Name: name, VolumeSource: source}) }
}

func emptyDir(name string) part {
	return volume(name, v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}})
}

func hostPath(name, path string, kind v1.HostPathType) part {
	return volume(name, v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: path, Type: &kind}})
}

// An option adds to a container.
type option func(*v1.Container)

func container(name, script string, options []option) v1.Container {
	c := v1.Container{
		Name:    name,
		Image:   node.BusyboxImage,
		Command: shell(`NAME=` + name + `; say() { mark $NAME "$@"; }; ` + script),
	}
	for _, add := range options {
		add(&c)
	}
	return c
}

func shell(script string) []string { return []string{"sh", "-c", script} }

func fromImage(name string) option      { return func(c *v1.Container) { c.Image = name } }
func pullPolicy(p v1.PullPolicy) option { return func(c *v1.Container) { c.ImagePullPolicy = p } }
func command(argv ...string) option     { return func(c *v1.Container) { c.Command = argv } }
func args(argv ...string) option        { return func(c *v1.Container) { c.Args = argv } }
func startup(p v1.Probe) option         { return func(c *v1.Container) { c.StartupProbe = &p } }
func readiness(p v1.Probe) option       { return func(c *v1.Container) { c.ReadinessProbe = &p } }
func liveness(p v1.Probe) option        { return func(c *v1.Container) { c.LivenessProbe = &p } }
func postStart(h v1.LifecycleHandler) option {
	return func(c *v1.Container) { hooks(c).PostStart = &h }
}
func preStop(h v1.LifecycleHandler) option { return func(c *v1.Container) { hooks(c).PreStop = &h } }

func hooks(c *v1.Container) *v1.Lifecycle {
	if c.Lifecycle == nil {
		c.Lifecycle = &v1.Lifecycle{}
	}
	return c.Lifecycle
}

func env(name, value string) option {
	return func(c *v1.Container) { c.Env = append(c.Env, v1.EnvVar{Name: name, Value: value}) }
}

// mounts puts the volume of that name at /NAME.
func mounts(name string) option {
	return func(c *v1.Container) {
		c.VolumeMounts = append(c.VolumeMounts, v1.VolumeMount{Name: name, MountPath: "/" + name})
	}
}

func ownPolicy(p v1.ContainerRestartPolicy) option {
	return func(c *v1.Container) { c.RestartPolicy = &p }
}

func onExit(code int32, action v1.ContainerRestartRuleAction) option {
	return func(c *v1.Container) {
		c.RestartPolicy = new(v1.ContainerRestartPolicyNever)
		c.RestartPolicyRules = append(c.RestartPolicyRules, v1.ContainerRestartRule{
			Action:    action,
			ExitCodes: &v1.ContainerRestartRuleOnExitCodes{Operator: v1.ContainerRestartRuleOnExitCodesOpIn, Values: []int32{code}},
		})
	}
}

// probe checks every second, with a timeout that a busy machine does not reach.
func probe(handler v1.ProbeHandler, failureThreshold int32) v1.Probe {
	return v1.Probe{ProbeHandler: handler, PeriodSeconds: 1, TimeoutSeconds: 30, FailureThreshold: failureThreshold}
}

func execProbe(script string, failureThreshold int32) v1.Probe {
	return probe(v1.ProbeHandler{Exec: &v1.ExecAction{Command: shell(script)}}, failureThreshold)
}

func execHook(script string) v1.LifecycleHandler {
	return v1.LifecycleHandler{Exec: &v1.ExecAction{Command: shell(script)}}
}

func sleepHook(seconds int64) v1.LifecycleHandler {
	return v1.LifecycleHandler{Sleep: &v1.SleepAction{Seconds: seconds}}
}

func httpGet(port int32, path string) *v1.HTTPGetAction {
	return &v1.HTTPGetAction{Port: intstr.FromInt32(port), Path: path}
}
