//go:build root && cluster

package cluster

import (
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/build"
	"podherd/test/internal/cluster"
	"podherd/test/internal/deviceplugin"
	"podherd/test/internal/node"
)

func init() {
	alone("DevicePlugins", func(c *cluster.Cluster) {
		const sample, camera = deviceplugin.SampleResource, "vendor.com/camera"
		waitOffer := func(name v1.ResourceName, want string) {
			c.Helper()
			cluster.WaitFor(c, c.Host, fmt.Sprint(want, " of ", name), func(n *v1.Node) bool {
				return fmt.Sprint(n.Status.Capacity.Name(name, "").Value(), "/", n.Status.Allocatable.Name(name, "").Value()) == want
			})
		}
		user := func(name string, resource v1.ResourceName, count int64, parts ...build.Part) *node.Pod {
			return c.Pod(build.Pod(name, append(parts, build.App("app", "say has $CDI_DEVICE; "+build.ExitsOnTerm, deviceplugin.Limit(resource, count)))...))
		}
		wantRejected := func(p *node.Pod, why string) {
			c.Helper()
			status := p.WaitPhase(v1.PodFailed).Status
			wantEqual(c, "the rejection", status.Reason+": "+status.Message, "UnexpectedAdmissionError: Pod was rejected: Allocate failed due to "+why+", which is unexpected")
		}
		deviceplugin.AddSampleImage(c.Node)
		c.Join()
		first := user("first", sample, 1) // the scheduler places it
		c.ApplyYAML(deviceplugin.Sample)
		first.WaitMark("app has CDI-Dev-1")
		waitOffer(sample, "2/2")
		wantRejected(user("greedy", sample, 2, boundTo(c)), "requested number of devices unavailable for example.com/resource. Requested: 2, Available: 1")

		plugin := &deviceplugin.Plugin{Resource: camera, Answer: deviceplugin.Refuse}
		plugin.Announce(c.Node, "front", "!rear")
		waitOffer(camera, "2/1")
		c.Wait("the Node's event", func() bool {
			return strings.Contains(fmt.Sprint(c.In("default").Events("Node", c.Host)), "Device rear of vendor.com/camera is unhealthy")
		})
		wantRejected(user("refused", camera, 1), "Allocate of the device plugin of vendor.com/camera failed: cannot open front")
		plugin.Stop()
		waitOffer(camera, "2/0")
		wantRejected(user("late", camera, 1, boundTo(c)), "no healthy devices present; cannot allocate unhealthy devices vendor.com/camera")

		// A kubelet would fail the pod, which asks before its plugin has started.
		c.PowerCut()
		c.StartControlPlane()
		c.Start()
		first.WaitMarks("app has CDI-Dev-1", 2)
		user("second", sample, 1).WaitMark("app has CDI-Dev-2")
		waitOffer(camera, "0/0")
		c.Kubectl("delete", "daemonset", "sample-device-plugin")
	})
}
