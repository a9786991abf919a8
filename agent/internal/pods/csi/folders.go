package csi

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	storagev1 "k8s.io/api/storage/v1"
)

// dataFile lies beside a mount point, or in [blockDataDir], as under the kubelet. Some drivers read it, and it stands in for a damaged record.
const dataFile = "vol_data.json"

type volumeData struct {
	Driver     string                        `json:"driverName"`
	Handle     string                        `json:"volumeHandle"`
	Name       string                        `json:"specVolID,omitempty"`
	Node       string                        `json:"nodeName,omitempty"`
	Attachment string                        `json:"attachmentID,omitempty"`
	Mode       storagev1.VolumeLifecycleMode `json:"volumeLifecycleMode,omitempty"`
}

func (d volumeData) volumeID() volumeID { return volumeID{d.Driver, d.Handle} }

func writeData(dir string, data volumeData) error {
	path := filepath.Join(dir, dataFile)
	if info, err := os.Lstat(path); err == nil && info.Size() > 0 {
		return nil
	}
	text, err := json.Marshal(data)
	if err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o640)
}

// prepareStaging does not look at the mount point, where a dead mount may be.
func (w *volume) prepareStaging(r request) error {
	parent := filepath.Dir(w.record.Staging)
	if err := os.MkdirAll(parent, 0o750); err != nil {
		return err
	}
	if err := os.Mkdir(w.record.Staging, 0o750); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if r.Block {
		return nil
	}
	return writeData(parent, volumeData{Driver: w.record.Driver, Handle: w.record.Handle})
}

// prepareTarget leaves the mount point itself to the driver.
func (w *volume) prepareTarget(r request) error {
	parent := filepath.Dir(r.Path)
	if err := os.MkdirAll(parent, 0o750); err != nil {
		return err
	}
	dataDir := parent
	if r.Block {
		dataDir = blockDataDir(w.cfg.Root, r.PersistentVolume)
		if err := os.MkdirAll(dataDir, 0o750); err != nil {
			return err
		}
	}
	return writeData(dataDir, volumeData{
		Driver: w.record.Driver, Handle: w.record.Handle, Name: filepath.Base(parent),
		Node: w.cfg.NodeName, Attachment: w.record.attachmentName(w.cfg.NodeName), Mode: r.lifecycleMode(),
	})
}

func isLink(path string) bool {
	_, err := os.Readlink(path)
	return err == nil
}

// removeMountPoint fails with EBUSY at a mount, and for a folder that is not empty.
func removeMountPoint(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// tidy removes the data file beside a mount point, and that many of the folders above it, as far as they are empty.
func tidy(mountPoint string, folders int) {
	dir := filepath.Dir(mountPoint)
	_ = os.Remove(filepath.Join(dir, dataFile))
	for range folders {
		_ = os.Remove(dir)
		dir = filepath.Dir(dir)
	}
}

func (w *volume) tidyTarget(r request) {
	if !r.Block {
		tidy(r.Path, 4) // up to the pod's
		return
	}
	tidy(r.Path, 1)
	if _, err := os.Lstat(filepath.Dir(r.Path)); errors.Is(err, fs.ErrNotExist) { // no other pod has it
		tidy(filepath.Join(blockDataDir(w.cfg.Root, r.PersistentVolume), dataFile), 2)
	}
}

func (w *volume) tidyStaging(r request) {
	if !r.Block && r.Inline == nil {
		tidy(w.record.stagingPath(w.cfg.Root, r), 1)
	}
}
