package manifest

import (
	"strings"
	"testing"

	"podherd/agent/internal/desired/catalog"
)

func objectText(kind, fields string) []byte {
	return []byte("apiVersion: v1\nkind: " + kind + "\nmetadata: {name: a}\n" + fields + "\n")
}

func TestConfigurationAndStorageMistakes(t *testing.T) {
	const volume = "spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, "
	for _, test := range [][3]string{
		{"ConfigMap", "data: {../a: b}", "is not valid"},
		{"ConfigMap", "data: {a: b}\nbinaryData: {a: YQ==}", "also in data"},
		{"ConfigMap", "data: {a: " + strings.Repeat("x", 1<<20+1) + "}", "the limit is 1 MiB"},
		{"Secret", "type: kubernetes.io/tls\nstringData: {tls.crt: hunter2}", "needs the key tls.key"},
		{"Secret", "type: kubernetes.io/dockerconfigjson\nstringData: {.dockerconfigjson: hunter2}", "must hold a JSON object"},
		{"Secret", "data: {a: hunter2}", "must be base64"},
		{"Secret", "stringData:\n  a: b\n  ? password:hunter2", ":6: stringData: a key is not valid"},
		{"Secret", "stringData: hunter2", "must be a map"},
		{"Secret", "stringData: {a: *hunter2}", "invalid YAML"},
		{"PersistentVolumeClaim", "spec: {accessModes: [ReadWriteOnce]}", "requests[storage]: is required"},
		{"PersistentVolume", volume + "csi: {driver: a}}", "needs a storage or device driver"},
		{"PersistentVolume", volume + "nfs: {server: -o, path: /a}}", "not a host name"},
	} {
		got := joined(Parse("a.yaml", objectText(test[0], test[1])).Errors)
		if !strings.Contains(got, test[2]) || strings.Contains(got, "hunter2") {
			t.Errorf("%.80s: got %q, want %q and no secret", test[1], got, test[2])
		}
	}
}

func TestImmutable(t *testing.T) {
	for _, kind := range []string{"ConfigMap", "Secret"} {
		load := func(fields string) catalog.Object { return Parse("a.yaml", objectText(kind, fields)).Objects[0].Value }
		frozen := load("immutable: true\ndata: {a: YQ==}")
		for next, allowed := range map[string]bool{"immutable: true\ndata: {a: YQ==}": true, "immutable: true\ndata: {a: Yg==}": false, "data: {a: YQ==}": false} {
			if _, why := ForbiddenEdit(frozen, load(next)); allowed != (why == "") {
				t.Errorf("%s edited to %q: %q", kind, next, why)
			}
		}
	}
}
