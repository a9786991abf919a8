package cluster

import (
	"net/http"
	"os"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/test/internal/node"
)

// Case is Node.Case in a namespace of the story's own, which is its name in lower case.
func (c *Cluster) Case(name string, story func(*Cluster)) {
	c.Node.Case(name, func(n *node.Node) {
		own := c.In(strings.ToLower(name))
		own.Node = n
		own.createNamespace()
		story(own)
	})
}

// Turn is Node.Turn in a namespace of the story's own, with the control plane and containerd started.
// Afterwards the control plane has its usual flags and kubelet-config, and no Node, workload, event or
// certificate request. Other objects stay.
func (c *Cluster) Turn(name string, story func(*Cluster)) {
	var settings *v1.ConfigMap
	c.Node.Turn(name, func(n *node.Node) {
		own := *c
		own.Node, own.KubeProxy = n, newKubeProxy(n)
		own.StartContainerd()
		own.StartControlPlane()
		settings = Get[v1.ConfigMap](&own, kubeletConfig)
		own.Namespace = strings.ToLower(name)
		own.createNamespace()
		n.Cleanup(own.deletePods)
		story(&own)
	})
	if settings != nil { // else -test.run left the story out, or it never began
		c.forgetNodes()
		Apply(c, settings)
	}
}

// In returns the same cluster with another Namespace.
func (c *Cluster) In(namespace string) *Cluster {
	other := *c
	other.Namespace = namespace
	return &other
}

func (c *Cluster) createNamespace() {
	c.Helper()
	Apply(c, &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: c.Namespace}})
	c.waitForNamespace()
}

// waitForNamespace waits for the two objects that every pod needs.
func (c *Cluster) waitForNamespace() {
	c.Helper()
	WaitFor(c, "default", "it to be made", func(*v1.ServiceAccount) bool { return true })
	WaitFor(c, "kube-root-ca.crt", "it to be made", func(*v1.ConfigMap) bool { return true })
}

// deletePods ends a story, so that the node's check for leaks can follow.
func (c *Cluster) deletePods() {
	if c.Failed() || !c.Agent.Running() {
		return
	}
	if c.Scheduler.Running() && !c.APIServer.Running() {
		c.StartAPIServer()
	}
	if c.request(http.MethodGet, "/livez/ping", "", nil, nil) != nil {
		return // the story has no control plane
	}
	c.deleteWorkloads()
	// A controller may make one more pod before it learns of the deletion.
	c.Wait("the cluster's pods to go", func() bool {
		deleteAll[v1.Pod](c, 1)
		for _, pod := range list[v1.Pod](c, "", nil) {
			if pod.Spec.NodeName == c.Host && pod.Annotations[v1.MirrorPodAnnotationKey] == "" && len(pod.Finalizers) == 0 {
				return false
			}
		}
		return true
	})
}

func (c *Cluster) deleteWorkloads() {
	c.Helper()
	deleteAll[appsv1.DaemonSet](c, 0)
	deleteAll[appsv1.Deployment](c, 0)
	deleteAll[appsv1.ReplicaSet](c, 0)
	deleteAll[appsv1.StatefulSet](c, 0)
	deleteAll[batchv1.Job](c, 0)
}

func (c *Cluster) forgetNodes() {
	c.Helper()
	for _, d := range c.daemons() {
		if len(d.Flags) > 0 && d.Running() {
			c.Kill(d)
		}
		d.Flags = nil
	}
	c.StartControlPlane()
	c.deleteWorkloads()
	deleteAll[v1.Pod](c, 0)
	deleteAll[v1.Node](c, 0)
	deleteAll[coordinationv1.Lease](c, 0)
	deleteAll[certificatesv1.CertificateSigningRequest](c, 0)
	deleteAll[v1.Event](c, 0)
	c.removeNodeFiles()
}

func (c *Cluster) removeNodeFiles() {
	c.Helper()
	c.Must(os.RemoveAll("/etc/cni"))
	c.Must(os.RemoveAll(usualDir))
}
