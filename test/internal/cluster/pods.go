package cluster

import (
	"cmp"
	"net/url"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"podherd/test/internal/node"
)

// Pod makes a pod through the API server, with a trace as from Node.Apply. Its Save applies Spec again,
// its Remove deletes it, and its states and events are the API server's. OnAgent gives the agent's view.
func (c *Cluster) Pod(spec *v1.Pod) *node.Pod {
	c.Helper()
	spec = spec.DeepCopy()
	spec.Namespace = cmp.Or(spec.Namespace, c.Namespace)
	p := c.PrepareIn(apiPods{c}, spec)
	p.Save()
	return p
}

// StartPod is Pod, and then WaitUp.
func (c *Cluster) StartPod(spec *v1.Pod) *node.Pod {
	c.Helper()
	p := c.Pod(spec)
	p.WaitUp()
	return p
}

// WaitReadyPods returns the pods in c.Namespace that match a label selector, once there are count of them, all ready.
func (c *Cluster) WaitReadyPods(labels string, count int) (pods []v1.Pod) {
	c.Helper()
	ready := 0
	defer func() {
		if c.Failed() {
			for _, pod := range pods {
				status, _ := yaml.Marshal(pod.Status)
				c.Logf("pod %s on %q:\n%s", pod.Name, pod.Spec.NodeName, status)
			}
			logs, _ := c.Try("sh", "-c", "tail -n 15 "+node.LogDir+"/"+c.Namespace+"_*/*/0.log")
			c.Logf("the namespace's logs on this node:\n%s", logs)
		}
	}()
	c.Wait("ready pods with "+labels, func() bool {
		pods, ready = List[v1.Pod](c, labels), 0
		for _, pod := range pods {
			if pod.DeletionTimestamp == nil && (node.State{Pod: pod}).Is(v1.PodReady) {
				ready++
			}
		}
		return ready == count && len(pods) == count
	})
	return pods
}

type apiPods struct{ c *Cluster }

func (a apiPods) Save(pod *v1.Pod) {
	a.c.Helper()
	Apply(a.c, pod)
}

func (a apiPods) Remove(pod *v1.Pod) {
	a.c.Helper()
	Delete[v1.Pod](a.c, nameOf(pod))
}

func (a apiPods) Find(pod *v1.Pod) ([]v1.Pod, error) {
	found, err := find[v1.Pod](a.c, nameOf(pod))
	if found == nil || err != nil {
		return nil, err
	}
	return []v1.Pod{*found}, nil
}

func (a apiPods) Events(pod *v1.Pod) []v1.Event {
	a.c.Helper()
	return a.c.events(pod.Namespace, "Pod", pod.Name)
}

// Events returns the events about an object in c.Namespace, or about a Node.
func (c *Cluster) Events(kind, name string) []v1.Event {
	c.Helper()
	if kind == "Node" {
		return c.events("", kind, name)
	}
	return c.events(c.Namespace, kind, name)
}

func (c *Cluster) events(namespace, kind, name string) []v1.Event {
	c.Helper()
	return list[v1.Event](c, namespace, url.Values{"fieldSelector": {"involvedObject.kind=" + kind + ",involvedObject.name=" + name}})
}
