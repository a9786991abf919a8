package csi

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/state"
)

// rebuild stands in for the damaged record at path, with as much from the data files as it takes to undo the volume.
func (v *Volumes) rebuild(path string) record {
	r := record{Format: state.Format}
	root := os.DirFS(v.cfg.Root)
	files, _ := fs.Glob(root, "pods/*/volumes/kubernetes.io~csi/*/"+dataFile) // fails only for a bad pattern
	for _, file := range files {
		var data volumeData
		if text, err := fs.ReadFile(root, file); err != nil || json.Unmarshal(text, &data) != nil || v.recordPath(data.volumeID()) != path {
			continue
		}
		pod := podInfo{UID: types.UID(strings.Split(file, "/")[1])}
		r.volumeID, r.InUse = data.volumeID(), data.Mode == storagev1.VolumeLifecyclePersistent
		r.Targets = append(r.Targets, target{
			request: request{Pod: pod, Names: []string{data.Name}, Path: filepath.Join(v.cfg.Root, filepath.Dir(file), "mount")}, Called: true,
		})
		staging := r.stagingPath(v.cfg.Root, request{})
		if _, err := os.Lstat(filepath.Dir(staging)); err == nil {
			r.Staging = staging
		}
	}
	return r
}
