package node

import (
	"flag"
	"os"
)

// OCIRuntime names the program that runs the agent's containers.
var OCIRuntime = flag.String("oci-runtime", "runc", "the `program` that runs podherd's containers")

// useOCIRuntime gives the agent a runtime other than runc, if one is asked for.
// runc then refuses to work and any call of it fails the test, so it made none of the test's containers.
func (n *Node) useOCIRuntime() {
	if *OCIRuntime == "runc" {
		return
	}
	const folder = testDir + "/no-runc"
	n.Agent.argv = append(n.Agent.argv, "--oci-runtime", *OCIRuntime)
	n.WriteFile(folder+"/calls", "")
	n.Must(os.WriteFile(folder+"/runc", []byte("#!/bin/sh\necho \"runc $*\" >>"+folder+"/calls\nexit 1\n"), 0o755))
	n.Must(os.Setenv("PATH", folder+":"+os.Getenv("PATH")))
	n.Cleanup(func() {
		if calls := n.ReadFile(folder + "/calls"); calls != "" {
			n.Errorf("runc was called in place of %s:\n%s", *OCIRuntime, calls)
		}
	})
}
