package serviceset

import (
	"errors"
	"log/slog"
	"os"
	"reflect"
	"testing"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// testdata/format1 has these Services.
// Every later release must open it, so never edit it: add a sample for a new format.
const sampleServices = `
- metadata: {namespace: default, name: mail}
  spec: {type: ExternalName, externalName: mail.example.com}
- metadata: {namespace: shop, name: db}
  spec: {type: ClusterIP, clusterIP: None, clusterIPs: [None], selector: {app: db}, publishNotReadyAddresses: true}
- metadata: {namespace: shop, name: web}
  spec:
    type: NodePort
    clusterIP: 10.96.0.5
    clusterIPs: [10.96.0.5]
    externalIPs: [192.0.2.7]
    selector: {app: web}
    ports: [{name: http, protocol: TCP, port: 80, targetPort: http, nodePort: 30080}]
    sessionAffinity: ClientIP
    sessionAffinityConfig: {clientIP: {timeoutSeconds: 60}}
`

func TestSampleKeepsItsServices(t *testing.T) {
	dir := t.TempDir()
	var want []*v1.Service
	if err := errors.Join(os.CopyFS(dir, os.DirFS("testdata/format1")), yaml.UnmarshalStrict([]byte(sampleServices), &want)); err != nil {
		t.Fatal(err)
	}
	s := In(dir, slog.New(slog.DiscardHandler))
	if got, err := s.All(); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v and %v, want %v", got, err, want)
	}
	for _, service := range want {
		s.Change(service, true, true)
	}
	if left, err := s.All(); err != nil || len(left) > 0 {
		t.Errorf("a deletion looks in another file: got %v and %v", left, err)
	}
}
