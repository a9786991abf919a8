package api

import (
	"net/http/httptest"
	"strings"
	"testing"

	"podherd/agent/internal/desired/rbac"
)

func TestRequestOf(t *testing.T) {
	const pods = "/api/v1/namespaces/shop/pods"
	for text, want := range map[string]rbac.Request{
		"GET /version/":                                     {Verb: "get", Path: "/version/"},
		"GET /apis/apps/v1":                                 {Verb: "get", Path: "/apis/apps/v1"},
		"GET /apis/apps/v1/deployments/":                    {Verb: "list", Group: "apps", Resource: "deployments"},
		"GET /api/v1/namespaces/shop":                       {Verb: "get", Resource: "namespaces", Namespace: "shop", Name: "shop"},
		"GET /api/v1/nodes/pi/proxy/metrics/cadvisor":       {Verb: "get", Resource: "nodes", Name: "pi", Subresource: "proxy", Below: "metrics/cadvisor"},
		"GET " + pods + "?watch=1":                          {Verb: "watch", Resource: "pods", Namespace: "shop"},
		"GET " + pods + "?fieldSelector=metadata.name%3Da":  {Verb: "list", Resource: "pods", Namespace: "shop", Name: "a"},
		"GET " + pods + "?fieldSelector=metadata.name!%3Da": {Verb: "list", Resource: "pods", Namespace: "shop"},
		"HEAD " + pods + "/a/log?watch=1":                   {Verb: "get", Resource: "pods", Namespace: "shop", Name: "a", Subresource: "log"},
		"DELETE " + pods:                                    {Verb: "deletecollection", Resource: "pods", Namespace: "shop"},
		"LIST " + pods:                                      {Verb: "method LIST", Resource: "pods", Namespace: "shop"},
		// These are refused.
		"GET " + pods + "/a/log/../exec": {}, "GET " + pods + "//a": {}, "GET " + pods + "/a%2Flog": {}, "GET " + pods + "/a/%2e%2e": {},
	} {
		method, target, _ := strings.Cut(text, " ")
		if got, err := RequestOf(httptest.NewRequestWithContext(t.Context(), method, target, nil)); got != want || (err != nil) != (want.Verb == "") {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
}
