package api

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	networking "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/internal/apitypes"
)

const (
	streamedList = "?watch=true&sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan"
	// What client-go's metadata client sends.
	asMetadata = "application/vnd.kubernetes.protobuf;as=%[1]s;g=meta.k8s.io;v=v1,application/json;as=%[1]s;g=meta.k8s.io;v=v1,application/json"
)

// wantEvents reads one event for each of want, as in "ADDED Pod web map[app:shop]", and returns the last one's object.
func wantEvents(t *testing.T, stream *json.Decoder, want ...string) metav1.PartialObjectMetadata {
	t.Helper()
	var last metav1.PartialObjectMetadata
	for _, want := range want {
		var event struct {
			Type   string
			Object metav1.PartialObjectMetadata
		}
		must(t, stream.Decode(&event))
		last = event.Object
		if got := fmt.Sprint(event.Type, " ", last.Kind, " ", last.Name, " ", last.Labels); !strings.HasPrefix(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
	return last
}

func (s server) watch(path, accept string) *json.Decoder {
	s.t.Helper()
	_, body := s.open(http.MethodGet, path, accept)
	return json.NewDecoder(body)
}

func TestAWatchStandsInForAList(t *testing.T) {
	for accept, kind := range map[string]string{"application/vnd.kubernetes.protobuf": "Pod", fmt.Sprintf(asMetadata, "PartialObjectMetadata"): "PartialObjectMetadata"} {
		f := newFixture(t)
		f.Pods.Put(labelled("default", "web", "shop"))
		f.Pods.Put(labelled("default", "job", "batch"))
		stream := serve(t, f).watch(podsPath+streamedList+"&labelSelector=app%3Dshop&resourceVersion=5", accept) // of an earlier agent
		mark := wantEvents(t, stream, "ADDED "+kind+" web", "BOOKMARK "+kind)
		if mark.Annotations[metav1.InitialEventsAnnotationKey] != "true" || mark.ResourceVersion != f.Pods.Version() {
			t.Errorf("the bookmark is %+v at version %s", mark, f.Pods.Version())
		}
		f.Pods.Put(labelled("default", "web", "other"))
		if left := wantEvents(t, stream, "DELETED "+kind+" web map[app:shop]"); left.ResourceVersion != f.Pods.Version() {
			t.Errorf("the pod left the selector at version %s, not %s", left.ResourceVersion, f.Pods.Version())
		}
	}
}

func TestBookmarksCoverChangesThatAreNotSelected(t *testing.T) {
	f := newFixture(t)
	handler := f.handler()
	synctest.Test(t, func(t *testing.T) {
		for query, want := range map[string]int{"&allowWatchBookmarks=true": 3, "": 0} {
			time.AfterFunc(time.Second, func() { f.Pods.Put(labelled("elsewhere", "web", "shop")) })
			answer := httptest.NewRecorder()
			handler.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, podsPath+"?watch=true&timeoutSeconds=150"+query, nil))
			mark := `{"type":"BOOKMARK","object":{"kind":"Pod","apiVersion":"v1","metadata":{"resourceVersion":"` + f.Pods.Version() + `"}}}` + "\n"
			if got := answer.Body.String(); got != strings.Repeat(mark, want) {
				t.Errorf("%q: got %s, want %d of %s", query, got, want, mark)
			}
		}
	})
}

func TestNothingIsEmptyBeforeItHasLoaded(t *testing.T) {
	f := newFixture(t)
	handler := f.handler()
	synctest.Test(t, func(t *testing.T) {
		want := func(code int, paths ...string) {
			t.Helper()
			for _, path := range paths {
				answer := httptest.NewRecorder()
				handler.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, path, nil))
				if retries := answer.Header().Get("Retry-After") != ""; answer.Code != code || retries != (code == http.StatusServiceUnavailable) {
					t.Errorf("%s: got %d %v, want %d", path, answer.Code, answer.Header(), code)
				}
			}
		}
		f.BeginLoading()
		want(http.StatusServiceUnavailable, "/readyz", "/api/v1/secrets", "/api/v1/namespaces/default", "/api/v1/services"+streamedList, "/apis/apps/v1/deployments")
		want(http.StatusOK, "/healthz", "/livez", podsPath)
		time.AfterFunc(time.Second, f.ManifestsLoaded)
		want(http.StatusOK, "/api/v1/secrets")
		want(http.StatusServiceUnavailable, "/readyz", "/api/v1/endpoints")
		f.SetServices(nil, nil, nil)
		want(http.StatusOK, "/readyz", "/api/v1/endpoints")
	})
}

func TestNamespacesFollowObjectsAndFiles(t *testing.T) {
	f := newFixture(t)
	f.Pods.Put(labelled("early", "web", ""))
	stream := serve(t, f).watch("/api/v1/namespaces?watch=true", "")
	declared := func(key string) *v1.Namespace {
		return &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop", Labels: map[string]string{key: "1"}}}
	}
	f.Pods.Put(labelled("shop", "web", ""))
	f.Pods.Put(labelled("shop", "db", ""))
	f.Namespaces.Declare([]*v1.Namespace{declared("a"), declared("b")})
	f.Pods.Delete("shop", "web")
	f.Pods.Delete("shop", "db")
	f.Pods.Delete("early", "web")
	f.Namespaces.Declare(nil)
	wantEvents(t, stream, "ADDED Namespace default", "ADDED Namespace early", "ADDED Namespace shop map[kubernetes.io/metadata.name:shop]",
		"MODIFIED Namespace shop map[a:1 b:1 kubernetes.io/metadata.name:shop]", "DELETED Namespace early", "DELETED Namespace shop")
}

func TestOnlyAWholeSecretHasItsValues(t *testing.T) {
	const value, encoded = "hunter2", "aHVudGVyMg=="
	f := newFixture(t)
	f.SetSecrets([]*v1.Secret{{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "login", Annotations: map[string]string{v1.LastAppliedConfigAnnotation: value}},
		Type:       v1.SecretTypeOpaque, Data: map[string][]byte{"password": []byte(value)},
	}})
	s := serve(t, f)
	for accept, want := range map[string]string{"": encoded, asTable: `["login","Opaque",1,`, fmt.Sprintf(asMetadata, "PartialObjectMetadataList"): `"PartialObjectMetadataList"`} {
		_, body := s.open(http.MethodGet, "/api/v1/secrets?fieldSelector=type%3DOpaque", accept)
		text, err := io.ReadAll(body)
		must(t, err)
		if got := string(text); !strings.Contains(got, want) || !strings.Contains(got, "login") || strings.Contains(got, value) || accept != "" && strings.Contains(got, encoded) {
			t.Errorf("%q: got %s", accept, got)
		}
	}
}

func TestIngressesGetAClassAnAddressAndAGeneration(t *testing.T) {
	f := newFixture(t)
	s := serve(t, f)
	ingress := func(name string, class *string, host string) *networking.Ingress {
		return &networking.Ingress{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name},
			Spec:       networking.IngressSpec{IngressClassName: class, Rules: []networking.IngressRule{{Host: host}}},
		}
	}
	classes := []*networking.IngressClass{{ObjectMeta: metav1.ObjectMeta{Name: "traefik", Annotations: map[string]string{networking.AnnotationIsDefaultIngressClass: "true"}}}}
	for _, host := range []string{"old.test", "shop.test", "shop.test"} {
		f.SetIngresses([]*networking.Ingress{ingress("a", nil, host), ingress("b", new("nginx"), "")}, classes, "192.0.2.1")
	}
	const path = "/apis/networking.k8s.io/v1/ingresses"
	rows := get[metav1.Table](s, path, asTable).Rows
	if got, want := fmt.Sprint(rows[0].Cells[:5], rows[1].Cells[:5]), "[a traefik shop.test 192.0.2.1 80] [b nginx *  80]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if all := get[networking.IngressList](s, path, "").Items; all[0].Generation != 2 || all[1].Generation != 1 {
		t.Errorf("the generations are %d and %d", all[0].Generation, all[1].Generation)
	}
	s.watch(path+"?watch=true", "")
	if got := get[apitypes.Watchers](s, podherdAPI+"/ingresswatchers", "").Programs; fmt.Sprint(got) != "[Go-http-client]" {
		t.Errorf("the watchers are %v", got)
	}
}

func TestRoutesThatClientsExpect(t *testing.T) {
	s := serve(t, newFixture(t))
	for path, want := range map[string]string{
		"/version/":                      `200 {"major":"1"`,
		"/api/":                          `200 {"kind":"APIVersions","versions":["v1"],"serverAddressByClientCIDRs":[]}`,
		"/api/v1/":                       `200 {"kind":"APIResourceList"`,
		"/apis/":                         `200 {"kind":"APIGroupList"`,
		"/apis/networking.k8s.io/":       `200 {"kind":"APIGroup","apiVersion":"v1","name":"networking.k8s.io"`,
		"/apis/apps":                     `200 {"kind":"APIGroup"`,
		"/apis/nothing/":                 "404 NotFound",
		"/healthz":                       "200 ok",
		"/api/v1/namespaces/default/":    `200 {"kind":"Namespace"`,
		podsPath + "/?resourceVersion=5": `200 {"kind":"PodList"`,
		podsPath + "?resourceVersion=5&resourceVersionMatch=Exact": "410 Expired",
		podsPath + "?continue=x":                                   "400 BadRequest",
	} {
		if got := s.answer(http.MethodGet, path); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %q, want %q", path, got, want)
		}
	}
}
