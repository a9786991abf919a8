package csi

import (
	"log/slog"
	"os"
	"reflect"
	"testing"

	v1 "k8s.io/api/core/v1"
)

// testdata/format1 has the records of a claimed, a block and an inline volume.
// Every later release must open it, so never edit it: add a sample for a new format.

const sampleBoot = "11111111-1111-4111-8111-111111111111"

var (
	samplePod     = podInfo{Namespace: "shop", Name: "db", UID: "db-uid", ServiceAccount: "default", FSGroup: new(int64(2000))}
	sampleRecords = []record{{
		volumeID: volumeID{"disks.example.com", "disk-1"}, InUse: true, Size: 1 << 30, StagedIn: sampleBoot, StagingMounted: true,
		Staging: "/var/lib/kubelet/plugins/kubernetes.io/csi/disks.example.com/" + digest("disk-1") + "/globalmount",
		Targets: []target{{Called: true, PublishedIn: sampleBoot, ApplyFSGroup: true, Mounted: true, request: request{
			Pod: samplePod, Names: []string{"data", "again"}, PersistentVolume: "pv-1", Path: "/var/lib/kubelet/pods/db-uid/volumes/kubernetes.io~csi/pv-1/mount",
		}}},
	}, {
		volumeID: volumeID{"disks.example.com", "disk-2"}, InUse: true, StagedIn: sampleBoot,
		Staging: "/var/lib/kubelet/plugins/kubernetes.io/csi/volumeDevices/staging/pv-2",
		Targets: []target{{Called: true, request: request{
			Pod: samplePod, Names: []string{"raw"}, PersistentVolume: "pv-2", Block: true, Path: "/var/lib/kubelet/plugins/kubernetes.io/csi/volumeDevices/publish/pv-2/db-uid",
		}}},
	}, {
		volumeID: volumeID{"keys.example.com", "csi-" + digest("db-uidkeys")},
		Targets: []target{{Called: true, PublishedIn: sampleBoot, Mounted: true, request: request{
			Pod: samplePod, Names: []string{"keys"}, ReadOnly: true, Path: "/var/lib/kubelet/pods/db-uid/volumes/kubernetes.io~csi/keys/mount",
			Inline: &v1.CSIVolumeSource{Driver: "keys.example.com", ReadOnly: new(true), VolumeAttributes: map[string]string{"class": "db"}},
		}}},
	}}
)

func TestSampleKeepsItsVolumes(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata/format1")); err != nil {
		t.Fatal(err)
	}
	v, err := Open(Config{Root: t.TempDir(), Dir: dir, BootID: sampleBoot, Logger: slog.New(slog.DiscardHandler)})
	if err != nil || len(v.volumes) != len(sampleRecords) || len(v.InUse()) != 2 {
		t.Fatalf("got %d volumes, %v in use, and %v", len(v.volumes), v.InUse(), err)
	}
	for _, want := range sampleRecords {
		if got := loadedRecord(t, v, want.volumeID); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

// loadedRecord leaves out the format number.
func loadedRecord(t *testing.T, v *Volumes, id volumeID) record {
	t.Helper()
	w := v.volumes[id]
	if w == nil {
		t.Fatalf("%v has no record", id)
	}
	r := w.record
	r.Format = 0
	for _, u := range w.sortedUses() {
		r.Targets = append(r.Targets, u.target)
	}
	return r
}
