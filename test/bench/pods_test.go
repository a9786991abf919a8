//go:build root

package bench

import (
	"fmt"
	"os"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"podherd/test/internal/node"
)

// marksDir has a folder for each pod, which its containers see as /marks.
const marksDir = "/run/marks"

// Scripts for containers. "say WORD" notes the time to the microsecond. Unlike
// package node's mark it starts no process, so it adds next to nothing to a figure.
const (
	say    = `say() { echo "$EPOCHREALTIME $ME $1" >>/marks/log; }; `
	polite = `trap 'say exit; exit 0' TERM; say start; . idle`
	serves = `say start; exec httpd -f -p 8080 -h /marks`
)

func container(name, script string) v1.Container {
	return v1.Container{
		Name:         name,
		Image:        node.BusyboxImage,
		Command:      []string{"sh", "-c", "ME=" + name + "; " + say + script},
		VolumeMounts: []v1.VolumeMount{{Name: "marks", MountPath: "/marks"}},
	}
}

func initSteps(count int) (steps []v1.Container) {
	for i := range count {
		steps = append(steps, container(fmt.Sprint("init-", i), ":"))
	}
	return steps
}

func sidecars(count int) (all []v1.Container) {
	for i := range count {
		c := container(fmt.Sprint("sidecar-", i), polite)
		c.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
		all = append(all, c)
	}
	return all
}

// probedServer has a readiness and a liveness probe, each every 10 s.
func probedServer() v1.Container {
	c := container("app", serves)
	get := v1.ProbeHandler{HTTPGet: &v1.HTTPGetAction{Port: intstr.FromInt32(8080), Path: "/log"}}
	c.ReadinessProbe = &v1.Probe{ProbeHandler: get, PeriodSeconds: 10}
	c.LivenessProbe = &v1.Probe{ProbeHandler: get, PeriodSeconds: 10, InitialDelaySeconds: 10}
	return c
}

// A pod is a manifest, and the marks of its containers.
type pod struct {
	v1.Pod
	node *node.Node

	containerIDs []string // those that a bareClient has made for it
}

func newPod(n *node.Node, name string, app v1.Container, before ...v1.Container) *pod {
	p := &pod{node: n, Pod: v1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}},
		Spec: v1.PodSpec{
			InitContainers: before,
			Containers:     []v1.Container{app},
			RestartPolicy:  v1.RestartPolicyAlways,
			Volumes: []v1.Volume{{
				Name: "marks", VolumeSource: v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: marksDir + "/" + name}},
			}},
		},
	}}
	n.WriteFile(p.log(), "")
	return p
}

func newPods(n *node.Node, app v1.Container) (pods []*pod) {
	for i := range *podCount {
		pods = append(pods, newPod(n, fmt.Sprint("many-", i), app))
	}
	return pods
}

func (p *pod) log() string { return marksDir + "/" + p.Name + "/log" }

func manifestFile(name string) string { return node.ManifestDir + "/" + name + ".yaml" }

func document(n *node.Node, object metav1.Object) string {
	text, err := yaml.Marshal(object)
	n.Must(err)
	return "---\n" + string(text)
}

// put renames a manifest into the folder, and returns when it did.
func put(n *node.Node, name, text string) time.Time {
	const draft = node.ManifestDir + ".draft"
	n.WriteFile(draft, text)
	began := time.Now()
	n.Must(os.Rename(draft, manifestFile(name)))
	return began
}

func (p *pod) put() time.Time { return put(p.node, p.Name, document(p.node, &p.Pod)) }

func service(name string) *v1.Service {
	return &v1.Service{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Service"},
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       v1.ServiceSpec{Selector: map[string]string{"app": name}, Ports: []v1.ServicePort{{Port: 8080}}},
	}
}

// times returns when the containers made a mark such as "app start".
func (p *pod) times(mark string) (times []time.Time) {
	for line := range strings.Lines(p.node.ReadFile(p.log())) {
		if seconds, ok := strings.CutSuffix(line, " "+mark+"\n"); ok {
			sinceEpoch, err := time.ParseDuration(seconds + "s")
			p.node.Must(err)
			times = append(times, time.Unix(0, int64(sinceEpoch)))
		}
	}
	return times
}

// at waits for the nth such mark, counted from 1.
func (p *pod) at(mark string, nth int) time.Time {
	p.node.Helper()
	p.node.Wait(fmt.Sprintf("mark %d of %q in pod %s", nth, mark, p.Name), func() bool { return len(p.times(mark)) >= nth })
	return p.times(mark)[nth-1]
}

// lastStart waits for every app. It gives up only when no further one starts for a long time.
func lastStart(n *node.Node, pods []*pod) (last time.Time) {
	for waiting := pods; len(waiting) > 0; {
		n.Wait(fmt.Sprint(len(waiting), " more pods to start"), func() bool {
			time.Sleep(500 * time.Millisecond) // looking costs CPU that the agent could use
			var still []*pod
			for _, p := range waiting {
				if starts := p.times("app start"); len(starts) == 0 {
					still = append(still, p)
				} else if starts[0].After(last) {
					last = starts[0]
				}
			}
			advanced := len(still) < len(waiting)
			waiting = still
			return advanced
		})
	}
	return last
}

func restarts(pods []*pod) (count int) {
	for _, p := range pods {
		count += len(p.times("app start")) - 1
	}
	return count
}
