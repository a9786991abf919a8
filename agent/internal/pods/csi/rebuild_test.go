package csi

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"k8s.io/apimachinery/pkg/types"
)

func TestABlockVolumesDamagedRecordIsRebuilt(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	cfg, id := Config{Root: t.TempDir(), Dir: t.TempDir(), Logger: slog.New(slog.DiscardHandler)}, volumeID{"disks.example.com", "disk"}
	v, err := Open(cfg)
	must(err)
	want := record{volumeID: id, InUse: true, Staging: id.stagingPath(cfg.Root, request{Block: true, PersistentVolume: "pv"})}
	w := v.add(want)
	for _, uid := range []string{"left", "one", "two"} {
		r := request{Pod: podInfo{UID: types.UID(uid)}, Names: []string{"pv"}, Block: true, PersistentVolume: "pv", Path: blockTargetsDir(cfg.Root, "pv") + "/" + uid}
		must(errors.Join(w.prepareStaging(r), w.prepareTarget(r), os.WriteFile(r.Path, nil, 0o600)))
		want.Targets = append(want.Targets, target{request: r, Called: true})
	}
	unpublishFirst := func() {
		must(removeMountPoint(want.Targets[0].Path))
		w.tidyTarget(want.Targets[0].request)
		want.Targets = want.Targets[1:]
	}
	unpublishFirst()

	must(os.WriteFile(v.recordPath(id), []byte("{"), 0o600))
	v, err = Open(cfg)
	must(err)
	if got := loadedRecord(t, v, id); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}

	unpublishFirst()
	unpublishFirst()
	if _, err := os.Lstat(filepath.Dir(blockDataDir(cfg.Root, "pv"))); !os.IsNotExist(err) {
		t.Errorf("its data folder is left: %v", err)
	}
}
