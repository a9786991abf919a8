// Package build makes the pods of the stories in test/e2e and test/cluster. Start with Pod and App.
package build

import (
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"podherd/test/internal/node"
)

// Scripts for containers. In a script, "say WORDS" marks "CONTAINER WORDS" in
// the pod's trace. node.Busybox describes mark, await and idle.
const (
	ExitsAtOnce = `say start; say exit`
	IgnoresTerm = `trap 'say term' TERM; say start; . idle`
)

var ExitsOnTerm = StopsAfter(":")

// StopsAfter is a script that runs command between SIGTERM and its exit.
func StopsAfter(command string) string {
	return `trap 'say term; ` + command + `; say exit; exit 0' TERM; say start; . idle`
}

// FirstRun is a script that runs command the first time, and is ExitsOnTerm from then on.
func FirstRun(command string) string {
	return `if mkdir /trace/$NAME.ran 2>/dev/null; then say start; ` + command + `; fi; ` + ExitsOnTerm
}

// A Part adds to a pod.
type Part func(*v1.PodSpec)

func Pod(name string, parts ...Part) *v1.Pod {
	p := &v1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: metav1.ObjectMeta{Name: name}}
	for _, add := range parts {
		add(&p.Spec)
	}
	return p
}

func App(name, script string, options ...Option) Part {
	return func(s *v1.PodSpec) { s.Containers = append(s.Containers, container(name, script, options)) }
}

func InitStep(name, script string, options ...Option) Part {
	return func(s *v1.PodSpec) { s.InitContainers = append(s.InitContainers, container(name, script, options)) }
}

func Sidecar(name, script string, options ...Option) Part {
	return InitStep(name, script, append(options, OwnPolicy(v1.ContainerRestartPolicyAlways))...)
}

// Server is an app that runs testserver. The node needs the image node.Server.
func Server(options ...Option) Part {
	return App("server", "exec testserver", append(options, FromImage(node.ServerImage))...)
}

func Policy(p v1.RestartPolicy) Part { return func(s *v1.PodSpec) { s.RestartPolicy = p } }

func Grace(seconds int64) Part {
	return func(s *v1.PodSpec) { s.TerminationGracePeriodSeconds = &seconds }
}

func Volume(name string, source v1.VolumeSource) Part {
	return func(s *v1.PodSpec) { s.Volumes = append(s.Volumes, v1.Volume{Name: name, VolumeSource: source}) }
}

func EmptyDir(name string) Part {
	return Volume(name, v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}})
}

func HostPath(name, path string, kind v1.HostPathType) Part {
	return Volume(name, v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: path, Type: &kind}})
}

// An Option adds to a container.
type Option func(*v1.Container)

func container(name, script string, options []Option) v1.Container {
	c := v1.Container{
		Name:    name,
		Image:   node.BusyboxImage,
		Command: Shell(`NAME=` + name + `; say() { mark $NAME "$@"; }; ` + script),
	}
	for _, add := range options {
		add(&c)
	}
	return c
}

func Shell(script string) []string { return []string{"sh", "-c", script} }

func FromImage(name string) Option      { return func(c *v1.Container) { c.Image = name } }
func PullPolicy(p v1.PullPolicy) Option { return func(c *v1.Container) { c.ImagePullPolicy = p } }
func Command(argv ...string) Option     { return func(c *v1.Container) { c.Command = argv } }
func Args(argv ...string) Option        { return func(c *v1.Container) { c.Args = argv } }
func Startup(p v1.Probe) Option         { return func(c *v1.Container) { c.StartupProbe = &p } }
func Readiness(p v1.Probe) Option       { return func(c *v1.Container) { c.ReadinessProbe = &p } }
func Liveness(p v1.Probe) Option        { return func(c *v1.Container) { c.LivenessProbe = &p } }
func PostStart(h v1.LifecycleHandler) Option {
	return func(c *v1.Container) { hooks(c).PostStart = &h }
}
func PreStop(h v1.LifecycleHandler) Option { return func(c *v1.Container) { hooks(c).PreStop = &h } }

func hooks(c *v1.Container) *v1.Lifecycle {
	if c.Lifecycle == nil {
		c.Lifecycle = &v1.Lifecycle{}
	}
	return c.Lifecycle
}

func Env(name, value string) Option {
	return func(c *v1.Container) { c.Env = append(c.Env, v1.EnvVar{Name: name, Value: value}) }
}

// Mounts puts the volume of that name at /NAME.
func Mounts(name string) Option {
	return func(c *v1.Container) {
		c.VolumeMounts = append(c.VolumeMounts, v1.VolumeMount{Name: name, MountPath: "/" + name})
	}
}

func OwnPolicy(p v1.ContainerRestartPolicy) Option {
	return func(c *v1.Container) { c.RestartPolicy = &p }
}

func OnExit(code int32, action v1.ContainerRestartRuleAction) Option {
	return func(c *v1.Container) {
		c.RestartPolicy = new(v1.ContainerRestartPolicyNever)
		c.RestartPolicyRules = append(c.RestartPolicyRules, v1.ContainerRestartRule{
			Action:    action,
			ExitCodes: &v1.ContainerRestartRuleOnExitCodes{Operator: v1.ContainerRestartRuleOnExitCodesOpIn, Values: []int32{code}},
		})
	}
}

// Probe checks every second, with a timeout that a busy machine does not reach.
func Probe(handler v1.ProbeHandler, failureThreshold int32) v1.Probe {
	return v1.Probe{ProbeHandler: handler, PeriodSeconds: 1, TimeoutSeconds: 30, FailureThreshold: failureThreshold}
}

func ExecProbe(script string, failureThreshold int32) v1.Probe {
	return Probe(v1.ProbeHandler{Exec: &v1.ExecAction{Command: Shell(script)}}, failureThreshold)
}

func ExecHook(script string) v1.LifecycleHandler {
	return v1.LifecycleHandler{Exec: &v1.ExecAction{Command: Shell(script)}}
}

func SleepHook(seconds int64) v1.LifecycleHandler {
	return v1.LifecycleHandler{Sleep: &v1.SleepAction{Seconds: seconds}}
}

func HTTPGet(port int32, path string) *v1.HTTPGetAction {
	return &v1.HTTPGetAction{Port: intstr.FromInt32(port), Path: path}
}
