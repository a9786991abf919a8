package api

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/internal/apitypes"
)

func TestAPatchHookSeesOnlyValidResults(t *testing.T) {
	f := newFixture(t)
	pod := labelled("default", "web", "shop")
	pod.Annotations = map[string]string{apitypes.SourceAnnotation: "web.yaml:7"}
	f.Pods.Put(pod)
	r, pods := newRouter(Manifests{}), podResource(f.Pods)
	pods.patch = func(_ context.Context, before, after *v1.Pod) (*v1.Pod, error) {
		if after.Labels["may"] == before.Labels["may"] {
			return nil, errContradictsFile
		}
		return after, nil
	}
	pods.register(r)
	const allowed, refused = `{"metadata":{"labels":{"may":"yes"}}}`, "it comes from web.yaml:7"
	doubling := strings.Repeat(`{"op":"copy","from":"/spec","path":"/spec/a"},{"op":"copy","from":"/spec","path":"/spec/b"},`, 45)
	for _, c := range []struct{ kind, query, patch, want string }{
		{"strategic-merge", "", allowed, `"may":"yes"`},
		{"merge", "", allowed, `"may":"yes"`},
		{"json", "", `[{"op":"add","path":"/metadata/labels/may","value":"yes"}]`, `"may":"yes"`},
		{"merge", "?dryRun=All", allowed, "a dry run of a patch is not supported"},
		{"merge", "", `{"metadata":{"resourceVersion":"1"}}`, `"code":409`},
		{"merge", "", `{"metadata":{"labels":{"other":"yes"}}}`, refused},
		{"merge", "", `null`, refused},
		{"strategic-merge", "", `{"status":{"conditions":[null,{}]}}`, refused},
		{"strategic-merge", "", `{"spec":{"$setElementOrder/containers":[]}}`, refused},
		{"json", "", `[{"op":"replace","path":"","value":null}]`, refused},
		{"json", "", `[{"op":"test","path":"/spec"},{"op":"add","path":"/a"},null]`, refused},
		{"json", "", "[" + strings.TrimSuffix(doubling, ",") + "]", refused},
	} {
		req := httptest.NewRequestWithContext(t.Context(), http.MethodPatch, podsPath+"/web"+c.query, strings.NewReader(c.patch))
		req.Header.Set("Content-Type", fmt.Sprintf("application/%s-patch+json", c.kind))
		answer := httptest.NewRecorder()
		r.mux.ServeHTTP(answer, req)
		if !strings.Contains(answer.Body.String(), c.want) {
			t.Errorf("%s %.80s: got %s, want %q", c.kind, c.patch, answer.Body, c.want)
		}
	}
}
