//go:build vm

package vm

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

const (
	testImage     = "localhost/test:1"
	importedImage = "localhost/imported:1"
	pulledImage   = "127.0.0.1:5000/pulled:1"

	// traceFile is where containers note what happens to them, so its lines are in true order.
	// They see its folder as /trace.
	traceFile = "/srv/trace/log"
)

// serveScript is /bin/serve in the test image: `serve NAME`. It takes a second to stop,
// so that a signal sent to another container too early shows in the trace before its exit.
const serveScript = `#!/bin/sh
mark() { echo "$name $1" >>/trace/log; }
name=$1
trap 'mark term; sleep 1; mark exit; exit 0' TERM
mark start
touch /tmp/started
while :; do sleep 86400 & wait; done
`

// container runs a shell script in the test image.
func container(name, script string) v1.Container {
	return v1.Container{
		Name:            name,
		Image:           testImage,
		ImagePullPolicy: v1.PullNever,
		Command:         []string{"sh", "-c", script},
		VolumeMounts:    []v1.VolumeMount{{Name: "trace", MountPath: "/trace"}},
	}
}

// step notes "NAME ran" and ends.
func step(name string) v1.Container { return container(name, "echo "+name+" ran >>/trace/log") }

// app notes "NAME start", and when it is told to stop "NAME term" and "NAME exit".
func app(name string) v1.Container { return container(name, "exec serve "+name) }

// sidecar is an app that counts as started once it has noted its start.
func sidecar(name string) v1.Container {
	c := app(name)
	c.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
	c.StartupProbe = probe(v1.ProbeHandler{Exec: &v1.ExecAction{Command: []string{"test", "-e", "/tmp/started"}}})
	c.StartupProbe.FailureThreshold = 300
	return c
}

func probe(handler v1.ProbeHandler) *v1.Probe {
	return &v1.Probe{ProbeHandler: handler, PeriodSeconds: 1, TimeoutSeconds: 60, FailureThreshold: 1}
}

// pod has a long grace period, so that a slow machine does not change the order of a stop.
func pod(name string, containers ...v1.Container) *v1.Pod {
	return &v1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: v1.PodSpec{
			Containers:                    containers,
			TerminationGracePeriodSeconds: new(int64(200)),
			Volumes:                       []v1.Volume{hostPath("trace", "/srv/trace")},
		},
	}
}

func withInit(p *v1.Pod, containers ...v1.Container) *v1.Pod {
	p.Spec.InitContainers = containers
	return p
}

func hostPath(name, path string) v1.Volume {
	return v1.Volume{Name: name, VolumeSource: v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: path}}}
}

// apply writes the pods into one manifest, named after the first.
func (m machine) apply(pods ...*v1.Pod) {
	m.t.Helper()
	var documents []string
	for _, p := range pods {
		document, err := yaml.Marshal(p)
		m.must(err)
		documents = append(documents, string(document))
	}
	m.write("/etc/podherd/manifests/"+pods[0].Name+".yaml", strings.Join(documents, "---\n"))
}

// waitPod returns the pod once it is as wanted.
func (m machine) waitPod(name string, wanted func(*v1.Pod) bool) *v1.Pod {
	m.t.Helper()
	var p *v1.Pod
	m.eventually(func() error {
		out, err := shared.qemu.run("podherd get pod "+name+" -o json", nil)
		if err != nil {
			return err
		}
		p = new(v1.Pod)
		m.must(json.Unmarshal([]byte(out), p))
		if !wanted(p) {
			return fmt.Errorf("pod %s is not as wanted:\n%s", name, out)
		}
		return nil
	})
	return p
}

func ready(p *v1.Pod) bool {
	return slices.ContainsFunc(p.Status.Conditions, func(c v1.PodCondition) bool {
		return c.Type == v1.PodReady && c.Status == v1.ConditionTrue
	})
}

func succeeded(p *v1.Pod) bool { return p.Status.Phase == v1.PodSucceeded }
func failed(p *v1.Pod) bool    { return p.Status.Phase == v1.PodFailed }

// waitEvent waits for an event about the pod that has the reason, and the text in its message.
func (m machine) waitEvent(pod, reason, text string) {
	m.t.Helper()
	m.eventually(func() error {
		var events v1.EventList
		m.must(json.Unmarshal([]byte(m.sh("podherd get events -o json")), &events))
		for _, e := range events.Items {
			if e.InvolvedObject.Name == pod && e.Reason == reason && strings.Contains(e.Message, text) {
				return nil
			}
		}
		return fmt.Errorf("pod %s has no %s event that says %q", pod, reason, text)
	})
}

// trace returns the lines that the named containers have noted so far.
func (m machine) trace(containers ...string) []string {
	m.t.Helper()
	return slices.DeleteFunc(strings.Split(m.sh("cat "+traceFile), "\n"), func(line string) bool {
		name, _, _ := strings.Cut(line, " ")
		return !slices.Contains(containers, name)
	})
}

// waitTrace waits for as many lines as are wanted from the containers that they name,
// and fails unless they are those lines in that order.
func (m machine) waitTrace(want ...string) {
	m.t.Helper()
	var containers, got []string
	for _, line := range want {
		containers = append(containers, strings.Fields(line)[0])
	}
	m.eventually(func() error {
		if got = m.trace(containers...); len(got) < len(want) && slices.Equal(got, want[:len(got)]) {
			return fmt.Errorf("the trace ends at %q, want %q", got, want)
		}
		return nil
	})
	if !slices.Equal(got, want) {
		m.t.Fatalf("the trace is %q, want %q", got, want)
	}
}

// clearTrace also syncs, so that old lines do not come back after a power cut.
func (m machine) clearTrace() {
	m.t.Helper()
	m.sh(": >" + traceFile + "; sync " + traceFile)
}
