package claims

import (
	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
)

// WhyUnbound says why a claim would stay Pending on a new node with these claims and volumes, or returns nil.
func WhyUnbound(claim *v1.PersistentVolumeClaim, claims []*v1.PersistentVolumeClaim, volumes []*v1.PersistentVolume) error {
	owners := map[string]key{}
	for _, other := range claims {
		if _, taken := owners[other.Spec.VolumeName]; !taken {
			owners[other.Spec.VolumeName] = desired.NameOf(other)
		}
	}
	_, err := choose(claim, volumes, owners)
	return err
}
