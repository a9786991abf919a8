package agent

import (
	"cmp"
	"context"
	"regexp"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/node"
	clusterstatus "podherd/agent/internal/status/cluster"
	"podherd/runtime"
)

const (
	// kubeletVersion is the release whose kubelet podherd stands in for. kubeadm refuses to upgrade a cluster without one.
	kubeletVersion = "v1.34.0"
	// imagesPeriod is how often the images are listed, which reads each one's manifest.
	imagesPeriod, imagesTimeout = time.Minute, 3 * time.Second
	// containerdPatience outlasts a restart of containerd. A Node that turns NotReady has all its pods taken out of their Services.
	containerdPatience = 30 * time.Second
)

func (a *agent) clusterNode(c *cluster, name string) *clusterstatus.Node {
	describer := &nodeDescriber{agent: a, handlers: sync.OnceValue(runtime.Handlers)}
	return clusterstatus.NewNode(clusterstatus.NodeConfig{
		Client: c.client, Name: name, Describe: describer.describe, Changed: a.nodeChanged, Logger: a.cfg.Logger,
		Warn: func(reason, message string) {
			a.recordNode(v1.EventTypeWarning, reason, message)
		},
	})
}

// recheckNode tells the cluster soon of a change to the node. It does not block.
func (c *cluster) recheckNode() {
	if c != nil {
		c.node.Recheck()
	}
}

// nodeDescriber adds to the node's own description what a cluster expects of a kubelet's.
type nodeDescriber struct {
	*agent
	handlers func() []v1.NodeRuntimeHandler
	images   []v1.ContainerImage
	listed   time.Time
	answer   containerdAnswer
}

// containerdAnswer is the last time that containerd answered.
type containerdAnswer struct {
	at      time.Time
	ready   v1.NodeCondition
	version string
}

// standIn keeps an answer, and puts it in the place of a silence that is still short.
func (last *containerdAnswer) standIn(ready *v1.NodeCondition, version *string, now time.Time) {
	if ready.Status == v1.ConditionTrue {
		*last = containerdAnswer{now, *ready, *version}
	} else if now.Sub(last.at) < containerdPatience {
		*ready, *version = last.ready, last.version
	}
}

func (d *nodeDescriber) describe(ctx context.Context) *v1.Node {
	self := d.describeNodeOften(ctx)
	if ctx.Err() != nil { // it may have no conditions, and nothing is written any more
		return self
	}
	status := &self.Status
	self.Spec.ProviderID = d.cluster.settings.ProviderID
	build := regexp.MustCompile(`[^0-9A-Za-z-]+`).ReplaceAllString(cmp.Or(d.cfg.Version, "dev"), ".")
	status.NodeInfo.KubeletVersion = strings.TrimSuffix(kubeletVersion+"+podherd."+strings.Trim(build, "."), ".")
	status.DaemonEndpoints.KubeletEndpoint.Port, status.VolumesInUse = 10250, d.csi.InUse()
	status.RuntimeHandlers, status.Features = d.handlers(), &v1.NodeFeatures{SupplementalGroupsPolicy: new(true)}
	for name, amount := range node.HugePages() {
		if _, offered := status.Capacity[name]; !offered && amount.IsZero() { // a kubelet lists these too
			status.Capacity[name], status.Allocatable[name] = amount, amount
		}
	}
	status.Addresses = nil
	for _, ip := range d.runtime.HostIPs() {
		status.Addresses = append(status.Addresses, v1.NodeAddress{Type: v1.NodeInternalIP, Address: ip})
	}
	status.Addresses = append(status.Addresses, v1.NodeAddress{Type: v1.NodeHostName, Address: self.Name})

	ready := &status.Conditions[len(status.Conditions)-1]
	if ready.Status == v1.ConditionTrue && (d.cluster.newImages.Swap(false) || time.Since(d.listed) >= imagesPeriod) {
		listing, cancel := context.WithTimeout(ctx, imagesTimeout)
		defer cancel()
		d.listed = time.Time{}
		if all, err := d.runtime.Images(listing); err == nil { // else the last list stands
			d.images, d.listed = node.Images(all), time.Now()
		}
	}
	status.Images = d.images
	d.answer.standIn(ready, &status.NodeInfo.ContainerRuntimeVersion, time.Now())

	var causes []string
	if ready.Status != v1.ConditionTrue {
		causes = append(causes, ready.Message)
	}
	if err := d.runtime.NetworkReady(); err != nil {
		causes = append(causes, "container runtime network not ready: "+err.Error())
	}
	if d.cluster.shuttingDown.Load() {
		causes = append(causes, "node is shutting down")
	} else if self.Spec.Unschedulable {
		causes = append(causes, `the node is drained; "podherd uncordon" ends that`)
	}
	if ready.Reason = "KubeletReady"; len(causes) > 0 {
		ready.Status, ready.Reason, ready.Message = v1.ConditionFalse, "KubeletNotReady", strings.Join(causes, "; ")
	}
	return self
}
