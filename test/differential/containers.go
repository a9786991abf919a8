package differential

import (
	"encoding/json"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"podherd/test/differential/internal/script"
)

const recorderImage = "docker.io/library/recorder:1"

// unreachedThreshold is a failureThreshold that no scenario reaches.
const unreachedThreshold = 1000

func (s *scenario) manifest() *v1.Pod {
	pod := &v1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Name: s.podName()},
		Spec:       v1.PodSpec{RestartPolicy: s.policy, TerminationGracePeriodSeconds: &s.grace},
	}
	for _, m := range s.containers {
		encoded, _ := json.Marshal(m.Script) // plain data
		c := *m.spec.DeepCopy()
		c.Name, c.Image, c.Command = m.Name, recorderImage, []string{"recorder", "run", string(encoded)}
		if m.missing {
			c.Command = []string{"no-such-command"}
		}
		c.Ports = []v1.ContainerPort{{Name: m.Name, ContainerPort: int32(m.Port)}}
		// Without a request, a busy node starves the recorder for seconds.
		c.Resources.Requests = v1.ResourceList{v1.ResourceCPU: resource.MustParse("15m")}
		c.Env = []v1.EnvVar{{Name: "GOMAXPROCS", Value: "1"}}
		if m.kind == app {
			pod.Spec.Containers = append(pod.Spec.Containers, c)
		} else {
			pod.Spec.InitContainers = append(pod.Spec.InitContainers, c)
		}
	}
	return pod
}

// chooseContainers chooses the containers and their specs, but not yet what becomes of them.
func (g *generator) chooseContainers() {
	for range pick(g, 0, 0, 1, 1, 2, 2, 2, 3) {
		g.add(pick(g, plainInit, sidecar, sidecar))
	}
	for range pick(g, 1, 1, 1, 1, 2, 2, 2, 3) {
		g.add(app)
	}
}

func (g *generator) add(k kind) {
	// The letter keeps the order of the names from being that of the list.
	name := fmt.Sprintf("%s-%c%d", [...]string{"init", "side", "app"}[k], 'a'+g.IntN(26), len(g.containers))
	m := &container{kind: k, Script: script.Script{Name: name, Port: 8000 + 10*len(g.containers)}}
	for _, earlier := range g.containers {
		if earlier.kind == sidecar {
			m.After = append(m.After, earlier.Name) // or it could be signalled before it can record that
		}
	}
	if k == sidecar {
		m.spec.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
	}
	if k != plainInit {
		g.chooseProbes(m)
		g.chooseHooks(m)
	}
	g.containers = append(g.containers, m)
}

// chooseProbes leaves the recorder time to listen before a probe that counts, and
// the agent time to see an exit before the dead run has failed its liveness probe.
func (g *generator) chooseProbes(m *container) {
	if m.Startup = g.chance(35); m.Startup {
		p := g.chooseProbe(m, script.Startup, unreachedThreshold)
		if g.chance(50) {
			p.FailureThreshold = pick[int32](g, 2, 3)
			if p.Exec == nil {
				p.InitialDelaySeconds = 3
			}
		}
		m.spec.StartupProbe = p
	}
	if g.chance(35) {
		m.spec.ReadinessProbe = g.chooseProbe(m, script.Readiness, pick[int32](g, 1, 2))
		m.spec.ReadinessProbe.SuccessThreshold = pick[int32](g, 1, 2)
	}
	if g.chance(35) {
		m.spec.LivenessProbe = g.chooseProbe(m, script.Liveness, pick[int32](g, 3, 4))
		m.spec.LivenessProbe.InitialDelaySeconds = 3
		if g.grace == longGrace && g.chance(40) {
			m.spec.LivenessProbe.TerminationGracePeriodSeconds = new(int64(shortGrace))
		}
	}
}

func (g *generator) chooseProbe(m *container, which script.Probe, failures int32) *v1.Probe {
	p := &v1.Probe{PeriodSeconds: 1, TimeoutSeconds: 30, FailureThreshold: failures}
	switch path, n := "/probe/"+string(which), g.IntN(100); {
	case n < 4 || n < 15 && which == script.Startup: // these cost by far the most
		p.Exec = m.exec(path)
	case n < 50:
		p.HTTPGet = &v1.HTTPGetAction{Path: path, Port: pick(g, intstr.FromInt(m.Port), intstr.FromString(m.Name))}
	case n < 75:
		p.GRPC = &v1.GRPCAction{Port: int32(m.GRPCPort()), Service: new(string(which))}
	default:
		p.TCPSocket = &v1.TCPSocketAction{Port: intstr.FromInt(m.TCPPort(which))}
		m.TCP = append(m.TCP, which)
	}
	return p
}

func (m *container) exec(path string) *v1.ExecAction {
	return &v1.ExecAction{Command: []string{"recorder", "ask", fmt.Sprint("http://127.0.0.1:", m.Port, path)}}
}

func (g *generator) chooseHooks(m *container) {
	hooks := &v1.Lifecycle{}
	var sleep *v1.LifecycleHandler
	if g.grace > 0 { // a sleep may not exceed it, and kubelet 1.34 refuses a static pod that sleeps for 0 s
		sleep = &v1.LifecycleHandler{Sleep: &v1.SleepAction{Seconds: 1}}
	}
	relay := slices.IndexFunc(g.containers, func(c *container) bool { return c.kind == sidecar && c.gated() })
	switch n := g.IntN(100); {
	case n < 15 && relay >= 0:
		get := &v1.HTTPGetAction{Path: fmt.Sprint("/relay/", m.Port), Port: intstr.FromInt(g.containers[relay].Port)}
		hooks.PostStart, m.PostStart = &v1.LifecycleHandler{HTTPGet: get}, true
	case n < 30:
		hooks.PostStart, m.PostStart = &v1.LifecycleHandler{Exec: m.exec("/postStart")}, true
	case n < 35:
		hooks.PostStart = sleep
	}
	switch n := g.IntN(100); {
	case n < 8:
		hooks.PreStop = sleep
	case g.grace < shortGrace:
	case n < 24 && g.grace == longGrace: // a busy machine can take seconds to launch it
		hooks.PreStop = &v1.LifecycleHandler{Exec: m.exec("/preStop")}
	case n < 48:
		hooks.PreStop = &v1.LifecycleHandler{HTTPGet: &v1.HTTPGetAction{Path: "/preStop", Port: intstr.FromInt(m.Port)}}
	}
	if hooks.PostStart != nil || hooks.PreStop != nil {
		m.spec.Lifecycle = hooks
	}
	if m.marksPreStop() && g.grace == shortGrace && g.chance(30) {
		m.PreStop = script.Hangs
	} else if m.marksPreStop() && g.chance(20) {
		m.PreStop = script.Fails
	}
}

func (m *container) marksPreStop() bool {
	return m.spec.Lifecycle != nil && m.spec.Lifecycle.PreStop != nil && m.spec.Lifecycle.PreStop.Sleep == nil
}
