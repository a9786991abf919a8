package manifest

import (
	"fmt"
	"strings"
	"testing"
)

func TestSubPathThatIsNoKey(t *testing.T) {
	objects := flowObject("v1", "ConfigMap", "map", "data: {app.ini: a}\nbinaryData: {logo: YQ==}") + flowObject("v1", "Secret", "token", "stringData: {password: a}")
	const labels = "{items: [{path: pod/labels, fieldRef: {fieldPath: metadata.labels}}]}"
	for _, c := range []struct{ source, subPath, want string }{
		{"configMap: {name: map}", "app.conf", `b.yaml:9: spec.containers[0].volumeMounts[0].subPath: subPath "app.conf" is no key of volume "v", so the container gets an empty folder; the volume has "app.ini", "logo"`},
		{"configMap: {name: map}", "./logo", ""},
		{"configMap: {name: map, items: [{key: logo, path: conf/a}]}", "conf", ""},
		{"configMap: {name: map, items: [{key: logo, path: conf/a}]}", "logo", `has "conf/a"`},
		{"configMap: {name: map, optional: true, items: [{key: gone, path: a}]}", "a", "has no keys"},
		{"configMap: {name: elsewhere, optional: true}", "a", ""},
		{"configMap: {name: elsewhere, optional: true, items: [{key: a, path: b}]}", "a", `has "b"`},
		{"secret: {secretName: token}", "password", ""},
		{"secret: {secretName: token}", "passwd", `has "password"`},
		{"downwardAPI: " + labels, "labels", `has "pod/labels"`},
		{"projected: {sources: [{secret: {name: token}}, {downwardAPI: " + labels + "}]}", "pod", ""},
		{"projected: {sources: [{secret: {name: token}}, {downwardAPI: " + labels + "}]}", "a", `has "password", "pod/labels"`},
		{"emptyDir: {}", "a", ""},
	} {
		text := web + fmt.Sprintf("    volumeMounts: [{name: v, mountPath: /v, subPath: %s}]\n  volumes: [{name: v, %s}]", c.subPath, c.source)
		if errs := Parse("b.yaml", []byte(text)).Errors; len(errs) > 0 {
			t.Fatalf("%s\n%v", text, errs)
		}
		results := CheckReferences([]File{{"a.yaml", []byte(objects), true}, {"b.yaml", []byte(text), true}}, ReferenceOptions{})
		if got := joined(results["b.yaml"].Warnings); !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s of %s:\ngot  %s\nwant %s", c.subPath, c.source, got, c.want)
		}
	}
}
