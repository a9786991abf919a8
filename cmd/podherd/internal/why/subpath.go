package why

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"podherd/internal/subpath"
	"podherd/lifecycle/podspec"
)

// missingSubPaths tells of the mounts that gave a container's latest run an empty folder in place of a key.
func (f history) missingSubPaths() (findings []Finding) {
	for _, c := range podspec.Containers(&f.Pod.Spec) {
		for i, mount := range c.VolumeMounts {
			written, field := cmp.Or(mount.SubPath, mount.SubPathExpr), "subPath"
			if mount.SubPathExpr != "" {
				field = "subPathExpr"
			}
			for _, e := range slices.Backward(f.Events) {
				if e.Reason != subpath.EventReason || !strings.HasPrefix(e.Message, subpath.EventPrefix(c.Name, mount.Name, written)) {
					continue
				}
				// Each start reports it again, so one from before the last exit has been mended since.
				status := f.status(c.Name)
				if ended := status.LastTerminationState.Terminated; ended != nil && status.State.Waiting == nil && e.LastTimestamp.Unix() < ended.FinishedAt.Unix() {
					break
				}
				findings = append(findings, Finding{
					Severity: Warning, Reason: e.Reason, Container: c.Name, Cause: e.Message + ".",
					Evidence: []string{fmt.Sprintf("It is mounted at %s.", mount.MountPath)},
					Changes: []Change{f.changeIn(c, fmt.Sprintf("volumeMounts[%d].%s", i, field),
						"Name one of the volume's keys. Or add this key to the volume, and restart the pod.")},
				})
				break
			}
		}
	}
	return findings
}
