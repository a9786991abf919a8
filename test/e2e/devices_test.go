//go:build root

package e2e

import (
	"context"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"
	"k8s.io/kubelet/pkg/apis/podresources/v1alpha1"

	"podherd/test/internal/deviceplugin"
	"podherd/test/internal/node"
)

const gpu = "vendor.com/gpu"

var limit = deviceplugin.Limit

// showsDevices marks which it has, and whether it may read and write /dev/gpu.
func showsDevices(then string) string {
	return `say has $GPUS $(true 2>/dev/null </dev/gpu && echo read) $(test -c /dev/gpu && true 2>/dev/null >/dev/gpu && echo write); ` + then
}

// waitOffer takes the capacity and the allocatable amount, as in "2/1".
func waitOffer(n *node.Node, name v1.ResourceName, want string) {
	n.Helper()
	n.Wait(fmt.Sprintf("the node to offer %s of %s", want, name), func() bool {
		nodes, err := node.Get[v1.NodeList]("/api/v1/nodes")
		return err == nil && fmt.Sprint(nodes.Items[0].Status.Capacity.Name(name, "").Value(), "/", nodes.Items[0].Status.Allocatable.Name(name, "").Value()) == want
	})
}

func waitHeldFor(p *node.Pod, text string) {
	p.WaitFor("the message "+text, func(s node.State) bool { return strings.Contains(s.Status.Message, text) })
}

func whyOf(n *node.Node, subject ...string) string {
	out, _ := n.Try(node.Podherd, append([]string{"why"}, subject...)...) // it fails for a problem
	return strings.Join(strings.Fields(out), " ")
}

func TestDevicePlugins(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.WriteFile("/tmp/driver", "the driver\n")
		n.Must(os.Symlink("/dev/fuse", "/tmp/gpu"))
		n.Must(os.MkdirAll("/etc/cdi", 0o755))
		n.WriteFile("/etc/cdi/extra.yaml", `{cdiVersion: 0.5.0, kind: vendor.com/extra, devices: [
			{name: named, containerEdits: {env: [NAMED=yes]}}, {name: annotated, containerEdits: {env: [ANNOTATED=yes]}}]}`)
		plugin := &deviceplugin.Plugin{Resource: gpu, Answer: func(_ context.Context, ids []string) (*api.ContainerAllocateResponse, error) {
			return &api.ContainerAllocateResponse{
				Envs:        map[string]string{"GPUS": strings.Join(ids, ","), "MODE": "plugin's"},
				Devices:     []*api.DeviceSpec{{HostPath: "/tmp/gpu", ContainerPath: "/dev/gpu", Permissions: "r"}},
				Mounts:      []*api.Mount{{HostPath: "/tmp/driver", ContainerPath: "/opt/driver", ReadOnly: true}},
				CdiDevices:  []*api.CDIDevice{{Name: "vendor.com/extra=named"}},
				Annotations: map[string]string{"cdi.k8s.io/gpu": "vendor.com/extra=annotated", "vendor.com/note": "kept"},
			}, nil
		}}

		first := n.Apply(pod("first",
			initStep("setup", showsDevices(exitsAtOnce), limit(gpu, 1)),
			sidecar("proxy", showsDevices(exitsOnTerm), limit(gpu, 1)),
			app("app", showsDevices(firstRun("await crash; exit 1")), limit(gpu, 1), env("MODE", "manifest's")),
			app("plain", showsDevices(exitsOnTerm))))
		waitHeldFor(first, "Insufficient vendor.com/gpu: no device plugin or CDI spec offers")
		if _, err := os.Stat("/var/lib/kubelet"); err == nil {
			n.Fatal("/var/lib/kubelet was made before any pod used it")
		}
		start(n, pod("monitor", hostPath("sockets", "/var/lib/kubelet/pod-resources", v1.HostPathDirectory), app("monitor", exitsOnTerm)))
		plugin.Register(n, "a", "b", "c")
		waitUp(first)
		first.WantOrder("setup has c read", "proxy has c read", "app has b read")
		first.WantCount("plain has", 1)
		wantEqual(n, "what the plugin added", n.CLI("exec", "first", "-c", "app", "--", "sh", "-c",
			"echo $MODE $NAMED $ANNOTATED $(cat /opt/driver); true 2>/dev/null >/opt/driver || echo read-only"), "manifest's yes yes the driver\nread-only\n")
		wantMatch(n, n.Ctr("containers", "info", strings.TrimPrefix(first.State().Container("app").ContainerID, "containerd://")), `"vendor.com/note": "kept"`)

		// A plugin that hangs, and one that fails, came through the registry.
		(&deviceplugin.Plugin{Resource: "vendor.com/slow", Answer: func(ctx context.Context, _ []string) (*api.ContainerAllocateResponse, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}}).Announce(n, "x")
		(&deviceplugin.Plugin{Resource: "vendor.com/bad", Answer: deviceplugin.Refuse}).Announce(n, "x")
		slow, bad := n.Apply(pod("slow", app("app", exitsOnTerm, limit("vendor.com/slow", 1)))), n.Apply(pod("bad", app("app", exitsOnTerm, limit("vendor.com/bad", 1))))
		waitHeldFor(slow, "has not answered yet")
		waitHeldFor(bad, "Allocate of the device plugin of vendor.com/bad failed: cannot open x")
		second := start(n, pod("second", app("app", showsDevices(exitsOnTerm), limit(gpu, 1))))
		second.WantCount("app has a read", 1)
		for _, p := range []*node.Pod{slow, bad} {
			p.Remove()
			p.WaitGone()
			p.WantCount("app start", 0)
		}
		third := n.Apply(pod("third", app("app", showsDevices(exitsOnTerm), limit(gpu, 1))))
		waitHeldFor(third, "leave 0 of this node's 3")

		plugin.List("a", "!b", "c")
		waitOffer(n, gpu, "3/2")
		first.WaitEvent("DeviceUnhealthy", "Device b of vendor.com/gpu is unhealthy")
		wantMatch(n, whyOf(n, "first"), "Cause: Container app has the device b of vendor.com/gpu, which is unhealthy")
		wantMatch(n, whyOf(n), "Cause: Device b of vendor.com/gpu is unhealthy, and pod default/first has it")
		resources := podresources.NewPodResourcesListerClient(deviceplugin.Dial(n, "/var/lib/kubelet/pod-resources/kubelet.sock"))
		offered, err := resources.GetAllocatableResources(n.Context(), &podresources.AllocatableResourcesRequest{})
		n.Must(err)
		wantEqual(n, "the healthy devices", deviceIDs(offered.Devices), "a c")
		plugin.List("a", "b", "c")
		waitOffer(n, gpu, "3/3")
		wantMatch(n, whyOf(n, "first"), "Nothing is wrong")

		// The allocations outlast the agent and the plugin, and are not written again.
		saved, err := os.Stat(node.StateDir + "/devices.json")
		n.Must(err)
		plugin.Stop()
		waitOffer(n, gpu, "3/0")
		n.CrashAgent()
		first.Set("crash")
		first.WaitEvent("Failed", "must prepare its devices, and has not registered")
		plugin.Register(n, "a", "b", "c")
		first.WaitMarks("app has b read", 2)
		wantEqual(n, "the starts that were prepared", plugin.Prepared(), []string{"c", "c", "b", "a", "b"})
		if now, err := os.Stat(node.StateDir + "/devices.json"); err != nil || !now.ModTime().Equal(saved.ModTime()) {
			n.Fatalf("the allocations were written again: %v", err)
		}
		resources = podresources.NewPodResourcesListerClient(deviceplugin.Dial(n, "/var/lib/kubelet/pod-resources/kubelet.sock"))
		one, err := resources.Get(n.Context(), &podresources.GetPodResourcesRequest{PodNamespace: "default", PodName: "second"})
		n.Must(err)
		wantEqual(n, "the second pod's device", deviceIDs(one.PodResources.Containers[0].Devices), "a")
		all, err := resources.List(n.Context(), &podresources.ListPodResourcesRequest{})
		n.Must(err)
		held := map[string]string{}
		for _, p := range all.PodResources {
			for _, c := range p.Containers {
				held[p.Name+"/"+c.Name] = deviceIDs(c.Devices)
			}
		}
		wantEqual(n, "all devices", held, map[string]string{"first/proxy": "c", "first/app": "b", "first/plain": "", "second/app": "a", "third/app": "", "monitor/monitor": ""})
		older, err := v1alpha1.NewPodResourcesListerClient(deviceplugin.Dial(n, "/var/lib/kubelet/pod-resources/kubelet.sock")).List(n.Context(), &v1alpha1.ListPodResourcesRequest{})
		n.Must(err)
		wantMatch(n, older.String(), `name: ?"second".*?"vendor.com/gpu"\s+device_ids: ?"a"`)
		first.Remove()
		third.WaitMark("app has c read")
		first.WaitGone()

		plugin.Stop()
		n.PowerCut()
		n.Start()
		waitHeldFor(second, "the device plugin of vendor.com/gpu has not registered")
		second.WantCount("app start", 1)
		plugin.Register(n, "b", "c")
		second.WaitMark("app has b read")
		third.WaitMarks("app has c read", 2)
	})
}

func deviceIDs(devices []*podresources.ContainerDevices) string {
	var ids []string
	for _, d := range devices {
		if d.ResourceName == gpu {
			ids = append(ids, d.DeviceIds...)
		}
	}
	return strings.Join(ids, " ")
}

func TestDevicesOfCDISpecs(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		user := func(name string) *node.Pod {
			return n.Apply(pod(name, app("app", showsDevices(exitsOnTerm), limit(gpu, 1))))
		}
		first := user("first")
		waitHeldFor(first, "no device plugin or CDI spec offers")
		n.Must(os.MkdirAll("/var/run/cdi", 0o755))
		n.WriteFile("/var/run/cdi/gpu.yaml", "{cdiVersion: 0.5.0, kind: vendor.com/gpu, devices: [{name: a, containerEdits: {deviceNodes: [null]}}]}")
		waitHeldFor(first, "the CDI spec /var/run/cdi/gpu.yaml cannot be used")

		const fixed, removable = "{path: /dev/gpu, hostPath: /dev/fuse, permissions: rw}", "{path: /dev/gpu, hostPath: /run/usb/gpu, permissions: r}"
		n.WriteFile("/var/run/cdi/gpu.yaml", `{cdiVersion: 0.5.0, kind: vendor.com/gpu, devices: [
			{name: "0", containerEdits: {env: [GPUS=0], deviceNodes: [`+fixed+`]}}, {name: GPU-0a, containerEdits: {env: [GPUS=0], deviceNodes: [`+fixed+`]}},
			{name: "1", containerEdits: {env: [GPUS=1], deviceNodes: [`+removable+`]}},
			{name: all, containerEdits: {deviceNodes: [`+fixed+`, `+removable+`]}}]}`)
		first.WaitMark("app has 0 read write")
		waitOffer(n, gpu, "2/1")
		second := user("second")
		waitHeldFor(second, "leave 0 of this node's 1")
		n.Exec("sh", "-c", "mkdir /run/usb && ln -s /dev/fuse /run/usb/gpu")
		second.WaitMark("app has 1 read")
		if _, err := os.Stat("/var/lib/kubelet"); err == nil {
			n.Fatal("/var/lib/kubelet was made, although no pod uses it")
		}

		n.Must(os.Remove("/var/run/cdi/gpu.yaml"))
		first.WaitEvent("DeviceUnhealthy", "Device GPU-0a of vendor.com/gpu is no longer offered")
		waitOffer(n, gpu, "0/0")
		first.WantCount("app term", 0)

		// This machine also has a kubelet, and a plugin of that one's.
		n.Must(os.MkdirAll(api.DevicePluginPath, 0o750))
		sockets := map[string]os.FileInfo{api.KubeletSocket: nil, api.DevicePluginPath + "theirs.sock": nil}
		for path := range sockets {
			listener, err := net.Listen("unix", path)
			n.Must(err)
			defer listener.Close()
			sockets[path], err = os.Stat(path)
			n.Must(err)
		}
		start(n, pod("plugin", hostPath("sockets", api.DevicePluginPath, v1.HostPathDirectory), app("app", exitsOnTerm)))
		waitHeldFor(user("third"), "a kubelet or another agent listens on "+api.KubeletSocket)
		n.Stop(n.Agent)
		for path, before := range sockets {
			if now, err := os.Stat(path); err != nil || !os.SameFile(now, before) {
				n.Fatalf("%s was not left alone: %v", path, err)
			}
		}
		n.StartAgent()
	})
}
