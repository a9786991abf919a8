//go:build root && apps

package apps

import (
	"testing"

	"podherd/test/internal/build"
	"podherd/test/internal/deviceplugin"
	"podherd/test/internal/node"
)

func TestKubernetesSampleDevicePlugin(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		deviceplugin.AddSampleImage(n)
		n.Start()
		user := func(name string) *node.Pod {
			return n.Apply(build.Pod(name, build.App("app", "say has $(ls /tmp) $CDI_DEVICE; "+build.ExitsOnTerm, deviceplugin.Limit(deviceplugin.SampleResource, 1))))
		}
		first := user("first")
		first.WaitEvent("FailedScheduling", "no device plugin")
		// The plugin also writes a CDI spec of that kind. Only its own answer has the file Dev-1.
		n.WriteFile(node.ManifestDir+"/plugin.yaml", deviceplugin.Sample)
		first.WaitMark("app has CDI-Dev-1 Dev-1 CDI-Dev-1")

		n.CrashAgent()
		user("second").WaitMark("app has CDI-Dev-2 Dev-2 CDI-Dev-2")
		first.WantCount("app start", 1)
	})
}
