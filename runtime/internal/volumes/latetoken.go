package volumes

import (
	"path/filepath"
	"slices"

	v1 "k8s.io/api/core/v1"

	"podherd/internal/deadline"
)

// SetUpLateTokens prepares the volumes with a token that c mounts, if the pod was given them after SetUp.
func (s Set) SetUpLateTokens(c *v1.Container) error {
	for _, volume := range s.used() {
		if volume.Projected == nil || !slices.ContainsFunc(volume.Projected.Sources, func(from v1.VolumeProjection) bool { return from.ServiceAccountToken != nil }) ||
			!slices.ContainsFunc(c.VolumeMounts, func(m v1.VolumeMount) bool { return m.Name == volume.Name }) {
			continue
		}
		dir := s.Path(volume)
		isSetUp := func() bool { return exists(filepath.Join(dir, dataLink)) }
		if isSetUp() {
			continue
		}
		err := inOwnFolder(dir, func(step deadline.Step) error {
			if isSetUp() {
				return nil
			} else if err := RemoveTree(dir); err != nil { // what an earlier try left
				return err
			}
			return s.setUpFiles(volume, dir, step)
		})
		if err != nil {
			return setUpError(volume, err)
		}
	}
	return nil
}
