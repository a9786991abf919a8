package change

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"podherd/cmd/podherd/internal/client"
	"podherd/internal/apitypes"
)

// agentThatAnswers serves each document at the paths that end in its key, and returns the socket.
func agentThatAnswers(t *testing.T, documents map[string]string) string {
	t.Helper()
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close") // an idle one would keep virtual time from passing
		_, _ = io.WriteString(w, documents[path.Base(r.URL.Path)])
	})}}
	server.Start()
	t.Cleanup(server.Close)
	return socket
}

func wantEarlyFailure(t *testing.T, cause string, wait func(context.Context) error) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		if err := wait(ctx); err == nil || !strings.Contains(err.Error(), cause) || ctx.Err() != nil {
			t.Errorf("got %v with the timeout's error %v, want %q before the timeout", err, ctx.Err(), cause)
		}
	})
}

func TestApplyFailsWhenTheFolderHasNoRoom(t *testing.T) {
	socket := agentThatAnswers(t, map[string]string{
		"plan":      `{"items": [{"action": "start"}]}`,
		"manifests": fmt.Sprintf(`{"items": [{"path": "a.yaml", "errors": [{"message": %q}]}]}`, "too many pods"+apitypes.NoRoom),
	})
	wantEarlyFailure(t, "too many pods", func(ctx context.Context) error {
		w := &waiter{client: client.New(socket), files: []apitypes.File{{Path: "a.yaml"}}}
		return w.waitUntilLoaded(ctx)
	})
}

func TestRolloutStatusFailsOnAReadOnlyDisk(t *testing.T) {
	socket := agentThatAnswers(t, map[string]string{
		"manifests": `{}`,
		"web":       `{"metadata": {"generation": 1}, "spec": {"replicas": 1}}`,
		"nodes":     `{"items": [{"status": {"conditions": [{"type": "StateUnwritable", "reason": "DiskReadOnly", "message": "read-only file system"}]}}]}`,
	})
	wantEarlyFailure(t, "read-only file system", func(ctx context.Context) error {
		cmd := newRolloutStatusCommand()
		cmd.Flags().String("socket", socket, "")
		cmd.SetArgs([]string{"deploy/web"})
		cmd.SetOut(io.Discard)
		cmd.SetErr(io.Discard)
		return cmd.ExecuteContext(ctx)
	})
}
