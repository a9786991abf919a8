package apiserver_test

import (
	"net/http"
	"net/http/httptest"
	"path"
	"strconv"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"podherd/internal/apiserver"
)

func TestLinkFollowsTheLatestRequest(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		code, _ := strconv.Atoi(path.Base(r.URL.Path))
		w.WriteHeader(code)
	}))
	defer server.Close()
	client, err := apiserver.New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	want := func(code string, up bool, lastError string) {
		t.Helper()
		_, _ = client.Nodes().Get(t.Context(), code)
		if link := client.Link(); link.Up() != up || !strings.Contains(link.LastError, lastError) {
			t.Errorf("after %s: %+v", code, link)
		}
	}
	want("403", true, "")
	want("401", false, "401 Unauthorized")
	want("404", true, "401 Unauthorized")
	want("503", false, "503")
	server.Close()
	want("200", false, "refused")
}
