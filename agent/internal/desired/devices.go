package desired

import (
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"podherd/lifecycle"
)

// Extended reports whether a name is one that a device can have, as in vendor.com/gpu.
func Extended(name v1.ResourceName) bool {
	text := string(name)
	return strings.Contains(text, "/") && !strings.Contains(text, v1.ResourceDefaultNamespacePrefix) &&
		!strings.HasPrefix(text, v1.DefaultResourceRequestsPrefix) && len(validation.IsQualifiedName(v1.DefaultResourceRequestsPrefix+text)) == 0
}

// AllocationFailed is the kubelet's reason to reject a pod that cannot have its devices.
func AllocationFailed(why error) lifecycle.Held {
	return lifecycle.Held{Reason: "UnexpectedAdmissionError", Message: fmt.Sprintf("Allocate failed due to %v, which is unexpected", why)}
}

// DeviceShortage says in the kubelet's words that too few devices are free.
type DeviceShortage struct {
	Name                          v1.ResourceName
	Requested, Available, Healthy int64
}

func (s DeviceShortage) Error() string {
	if s.Healthy == 0 {
		return fmt.Sprintf("no healthy devices present; cannot allocate unhealthy devices %s", s.Name)
	}
	return fmt.Sprintf("requested number of devices unavailable for %s. Requested: %d, Available: %d", s.Name, s.Requested, s.Available)
}
