package cluster

import (
	"log/slog"
	"os"
	"reflect"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/state/offline"
	"podherd/internal/apiserver"
)

// testdata/format1 has what a Node saved for a pod, in the clear and under the key beside it, which guards nothing else.
// Every later release must open it, so never edit it: add a sample for a new format.

const (
	samplePod = `{metadata: {namespace: shop, name: web, uid: web-uid}, spec: {runtimeClassName: boxed, imagePullSecrets: [{name: absent}], volumes: [
		{name: a, configMap: {name: site}}, {name: b, secret: {secretName: db}}, {name: c, persistentVolumeClaim: {claimName: pages}},
		{name: d, projected: {sources: [{serviceAccountToken: {audience: vault, expirationSeconds: 600}}]}}]}}`
	sampleNode = `{metadata: {name: edge, uid: edge-uid, labels: {rack: a}}, spec: {podCIDRs: [10.244.1.0/24], taints: [{key: edge, effect: NoSchedule}]},
		status: {allocatable: {pods: "110"}, addresses: [{type: InternalIP, address: 192.0.2.7}]}}`
	sampleService = `{metadata: {namespace: shop, name: db}, spec: {clusterIP: 10.96.0.5, ports: [{name: sql, port: 5432, protocol: TCP}]}}`
)

// sampleObjects are by the name that the pod has for them.
func sampleObjects(t *testing.T) map[string]apiserver.Object {
	return map[string]apiserver.Object{
		"site":   fromYAML[*v1.ConfigMap](t, `{metadata: {namespace: shop, name: site}, data: {title: Shop}, binaryData: {icon: AAE=}}`),
		"db":     fromYAML[*v1.Secret](t, `{metadata: {namespace: shop, name: db}, type: Opaque, data: {password: c2FtcGxl}}`),
		"boxed":  fromYAML[*nodev1.RuntimeClass](t, `{metadata: {name: boxed}, handler: runsc}`),
		"pages":  fromYAML[*v1.PersistentVolume](t, `{metadata: {name: pv-1}, spec: {local: {path: /srv/pages}}}`),
		"vault":  fromYAML[*authenticationv1.TokenRequest](t, `{status: {token: sample, expirationTimestamp: "2027-01-02T12:10:00Z"}}`),
		"absent": nil,
	}
}

func TestSampleHasAllThatItsPodNeeds(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata/format1")); err != nil {
		t.Fatal(err)
	}
	for folder, key := range map[string]string{"plain": "", "encrypted": dir + "/key"} {
		t.Run(folder, func(t *testing.T) {
			o := NewObjects(t.Context(), ObjectsConfig{Disk: offline.Open(offline.Config{Dir: dir + "/" + folder, KeyFile: key, Logger: slog.New(slog.DiscardHandler)})})
			o.RestoreNode()
			got := map[string]apiserver.Object{}
			o.Restore(func() {
				for _, ref := range referencesOf(fromYAML[*v1.Pod](t, samplePod)) {
					e := newEntry()
					if o.restore(ref, e); !e.known {
						t.Errorf("%s: %v", ref.item().Name, e.unsaved)
					}
					got[ref.name] = e.object
				}
			})
			wantSame(t, got, sampleObjects(t))
			wantSame(t, o.LastNode(), fromYAML[*v1.Node](t, sampleNode))
			wantSame(t, o.services[types.NamespacedName{Namespace: "shop", Name: "db"}], fromYAML[*v1.Service](t, sampleService))
			wantSame(t, o.savedNamespaces, []string{"shop"})
			wantSame(t, o.position, position{"sample", "4711"})
		})
	}
}

func wantSame[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
