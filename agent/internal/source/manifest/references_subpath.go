package manifest

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"podherd/internal/projection"
	"podherd/internal/subpath"
	"podherd/lifecycle/podspec"
)

// checkSubPaths warns of each subPath that selects none of its volume's files.
func (f *folder) checkSubPaths(o *located) {
	spec := &o.pod.Spec
	for _, volume := range spec.Volumes {
		files, known := f.filesOf(o.pod.Namespace, volume)
		if !known {
			continue
		}
		for _, c := range podspec.Containers(spec) {
			for i, mount := range c.VolumeMounts {
				if mount.Name != volume.Name || mount.SubPath == "" || o.isFull() {
					continue
				}
				if err := subpath.Check(volume.Name, mount.SubPath, mount.SubPath, files); err != nil {
					o.warn(item(o.template+podspec.Place(spec, c.Name)+".volumeMounts", i)+".subPath", "%v", err)
				}
			}
		}
	}
}

// filesOf lists the files of a configMap, secret, downwardAPI or projected volume, if these manifests settle them.
func (f *folder) filesOf(namespace string, volume v1.Volume) (files []string, known bool) {
	projected := projection.Of(volume)
	if projected == nil {
		return nil, false
	}
	known = true
	add := func(kind, name string, items []v1.KeyToPath, optional *bool) {
		keys, found := keysOf(f.lookup(kind, namespace, name))
		if len(items) == 0 {
			files, known = append(files, keys...), known && found
		}
		for _, item := range items {
			// A required key that is missing has a warning of its own.
			if !found || optional == nil || !*optional || slices.Contains(keys, item.Key) {
				files = append(files, item.Path)
			}
		}
	}
	for _, source := range projected.Sources {
		if from := source.ConfigMap; from != nil {
			add("ConfigMap", from.Name, from.Items, from.Optional)
		} else if from := source.Secret; from != nil {
			add("Secret", from.Name, from.Items, from.Optional)
		} else if from := source.DownwardAPI; from != nil {
			for _, item := range from.Items {
				files = append(files, item.Path)
			}
		}
	}
	return files, known
}
