package files

import (
	"encoding/json"
	"testing"
	"time"

	"podherd/agent/internal/source/manifest"
	"podherd/internal/apitypes"
)

const (
	plainPod     = "{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: web, image: web}]}}\n---\n"
	ingressStart = "{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: web}, spec: "
)

func TestAnIngressThatWasSkippedUncheckedCostsNoPod(t *testing.T) {
	f, now := newFolderState(), time.Now()
	seen := parseIfChanged("", "web.yaml", []byte(plainPod+ingressStart+"{}}"), scanResult{})
	f.restore([]version{{path: "web.yaml", digest: seen.digest, objects: manifest.Parse("web.yaml", []byte(plainPod)).Objects, created: []time.Time{now}}})
	for _, at := range []time.Time{now, now.Add(time.Hour)} {
		f.update(map[string]scanResult{"web.yaml": seen}, at, at)
		if s := f.snapshot(at); len(s.Objects.All()) != 1 || s.Files[0].State != apitypes.Stale {
			t.Fatalf("got %+v", s.Files)
		}
	}
}

func TestTheFirstReleaseCanReadARecordWithAnIngress(t *testing.T) {
	objects := manifest.Parse("web.yaml", []byte(plainPod+ingressStart+"{rules: [{host: a.test}]}}")).Objects
	data, err := encodeRecord(version{path: "web.yaml", objects: objects, created: []time.Time{time.Now(), time.Now()}})
	if err != nil {
		t.Fatal(err)
	}
	var first struct{ Objects []savedObject }
	if err := json.Unmarshal(data, &first); err != nil || len(first.Objects) != 1 {
		t.Errorf("it would read %d objects: %v", len(first.Objects), err)
	}
	if v, err := decodeRecord("record", data); err != nil || len(v.objects) != 2 {
		t.Errorf("this release reads %d objects: %v", len(v.objects), err)
	}
}
