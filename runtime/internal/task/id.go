package task

import (
	"crypto/sha256"
	"fmt"
	"strings"
)

// ID names one run of a container, and can be worked out again after a crash. It has the
// 64 hex digits that log shippers expect. The second half is the same throughout a pod.
func ID(podUID, container string, run int) string {
	return fmt.Sprintf("%.16x%s", sha256.Sum256([]byte(OldID(podUID, container, run))), podKey(podUID))
}

// OldID is the id that the first release gave: UID-NAME-RUN, with the name hashed.
func OldID(podUID, container string, run int) string {
	return fmt.Sprintf("%s-%.8x-%d", podUID, sha256.Sum256([]byte(container)), run)
}

// IsOldID tells the two forms apart.
func IsOldID(id string) bool { return strings.Contains(id, "-") }

// podKey stands for a pod, whose containers share a shim whatever the form of their ids.
func podKey(podUID string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(podUID))) }

// podKeyOf returns the podKey of a container's pod.
func podKeyOf(id string) string {
	if !IsOldID(id) {
		return id[len(id)/2:]
	}
	parts := strings.Split(id, "-")
	return podKey(strings.Join(parts[:max(1, len(parts)-2)], "-"))
}
