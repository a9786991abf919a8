package doctor

import (
	"context"
	"path/filepath"
	"strings"

	"podherd/agent"
)

// crun is what the machine says of that runtime.
type crun struct {
	runs bool // it is installed, and starts
	// hybrid lists the controllers of a cgroup v2 that is mounted beside v1. With any, crun makes no container.
	hybrid []string
}

func inspectCrun(ctx context.Context) crun {
	_, err := run(ctx, "crun", "--version")
	return crun{runs: err == nil, hybrid: strings.Fields(read("/sys/fs/cgroup/unified/cgroup.controllers"))}
}

func checkCrun(cfg agent.Config, c crun) []Finding {
	switch inUse := filepath.Base(cfg.OCIRuntime); {
	case inUse == "crun" && len(c.hybrid) > 0:
		return []Finding{warn("crun refuses a machine with controllers in both cgroup v1 and v2, and v2 has %s", list(c.hybrid)).
			fix("remove --oci-runtime, or boot with systemd.unified_cgroup_hierarchy=1")}
	case (cfg.OCIRuntime == "" || inUse == "runc") && c.runs && len(c.hybrid) == 0:
		return []Finding{note("crun is installed, and starts pods sooner than runc: to use it, give the agent --oci-runtime crun")}
	}
	return nil
}
