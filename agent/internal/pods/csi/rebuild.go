package csi

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/state"
)

// rebuild stands in for the damaged record at path, with as much from the data files as it takes to undo the volume.
func (v *Volumes) rebuild(path string) record {
	r := record{Format: state.Format}
	for file, data := range v.dataFiles(v.cfg.Root, "pods/*/volumes/kubernetes.io~csi/*", path) {
		pod := podInfo{UID: types.UID(strings.Split(file, "/")[1])}
		r.addFound(v.cfg.Root, data, request{Pod: pod, Path: filepath.Join(v.cfg.Root, filepath.Dir(file), "mount")})
	}
	for _, data := range v.dataFiles(blockDir(v.cfg.Root), "*/data", path) {
		devices, _ := state.ReadDir(blockTargetsDir(v.cfg.Root, data.Name)) // what cannot be listed cannot be undone
		for _, device := range devices {
			pod := podInfo{UID: types.UID(filepath.Base(device))}
			r.addFound(v.cfg.Root, data, request{Pod: pod, Path: device, Block: true, PersistentVolume: data.Name})
		}
	}
	return r
}

// dataFiles returns those of one record's volume, in the folders below dir that match, by their path from dir.
func (v *Volumes) dataFiles(dir, pattern, recordPath string) map[string]volumeData {
	found, root := map[string]volumeData{}, os.DirFS(dir)
	files, _ := fs.Glob(root, pattern+"/"+dataFile) // fails only for a bad pattern
	for _, file := range files {
		var data volumeData
		if text, err := fs.ReadFile(root, file); err == nil && json.Unmarshal(text, &data) == nil && v.recordPath(data.volumeID()) == recordPath {
			found[file] = data
		}
	}
	return found
}

func (r *record) addFound(root string, data volumeData, found request) {
	found.Names = []string{data.Name}
	r.volumeID, r.InUse = data.volumeID(), data.Mode == storagev1.VolumeLifecyclePersistent
	r.Targets = append(r.Targets, target{request: found, Called: true})
	staging := r.stagingPath(root, found)
	// A dead mount may be at the path itself, so only its folder is read. All block volumes share theirs.
	if beside, _ := state.ReadDir(filepath.Dir(staging)); len(beside) > 0 && (!found.Block || slices.Contains(beside, staging)) {
		r.Staging = staging
	}
}
