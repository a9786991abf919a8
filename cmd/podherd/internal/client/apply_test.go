package client_test

import (
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/cmd/podherd/internal/client"
)

func TestAnAgentWithoutTheRoutesOfApplyIsCalledOlder(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusNotFound)
		_ = json.NewEncoder(w).Encode(metav1.Status{TypeMeta: metav1.TypeMeta{Kind: "Status"}, Code: http.StatusNotFound, Reason: metav1.StatusReasonNotFound})
	})}}
	server.Start()
	defer server.Close()

	c := client.New(socket)
	_, turnErr := c.BeginTurn(t.Context(), false)
	_, reviewErr := c.Review(t.Context(), nil)
	_, historyErr := c.FileHistory(t.Context(), "web.yaml")
	for _, err := range []error{turnErr, reviewErr, historyErr} {
		if err == nil || !strings.Contains(err.Error(), "older than this command") {
			t.Errorf("got %v", err)
		}
	}
}
