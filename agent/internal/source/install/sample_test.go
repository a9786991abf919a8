package install_test

import (
	"os"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"podherd/internal/apitypes"
)

// testdata/format1 has the history of a file, and an atomic apply that is still open.
// Every later release must open it, so never edit it: add a sample for a new format.
func openSample(t *testing.T) folder {
	root := t.TempDir()
	if err := os.CopyFS(root, os.DirFS("testdata/format1")); err != nil {
		t.Fatal(err)
	}
	return open(t, root)
}

func sampleManifest(value string) string {
	return "{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, data: {key: " + value + "}}\n"
}

func TestSampleCanBeRolledBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := openSample(t)
		time.Sleep(apitypes.TurnLease + time.Second) // which undoes the open apply
		f.want(sampleManifest("two"))
		versions, err := f.History("web.yaml")
		f.must(err)
		at, objects := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC), []string{"configmap/default/web"}
		if want := []apitypes.Version{
			{Revision: 1, Time: at, Cause: "written by hand", Broken: true},
			{Revision: 2, Time: at, Cause: "apply", Origin: "laptop:/src/web.yaml", Objects: objects},
			{Revision: 3, Time: at, Cause: "apply", Origin: "laptop:/src/web.yaml", Objects: objects, Current: true},
		}; !reflect.DeepEqual(versions, want) {
			t.Errorf("the history is %+v, want %+v", versions, want)
		}
		if got := f.review(apitypes.Draft{File: apitypes.File{Path: "web.yaml"}, Revision: 2}, "").Data; string(got) != sampleManifest("one") {
			t.Errorf("revision 2 is %q", got)
		}
	})
}

func TestSampleApplyCanBeFinished(t *testing.T) {
	f := openSample(t)
	_, err := f.End("RXLKVMG4JUUTQHUFAAL2QAS7LA", false)
	f.must(err)
	versions, err := f.History("web.yaml")
	if err != nil || len(versions) != 4 || !versions[3].Current || versions[3].Cause != "apply" || versions[3].Origin != "laptop:/src/web.yaml" {
		t.Errorf("the history is %+v, %v", versions, err)
	}
}
