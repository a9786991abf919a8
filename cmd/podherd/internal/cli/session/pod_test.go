package session

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/kind"
)

func TestJobWithNoPodsHasTheLogsOfItsLast(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	agent := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		const pod = `{"metadata": {"namespace": "default", "name": "%[1]s-%[2]d", "creationTimestamp": "2030-01-0%[2]dT00:00:00Z", "ownerReferences": [{"kind": "Job", "name": %[1]q}]}}`
		var gone []string
		if strings.HasSuffix(r.URL.Path, "/departedpods") {
			gone = []string{fmt.Sprintf(pod, "fill", 1), fmt.Sprintf(pod, "fill", 2), fmt.Sprintf(pod, "other", 3)}
		}
		fmt.Fprintf(w, `{"items": [%s]}`, strings.Join(gone, ","))
	})}}
	agent.Start()
	defer agent.Close()
	cmd := &cobra.Command{}
	cmd.SetContext(t.Context())
	cmd.SetErr(io.Discard)
	if pod, err := choosePodForLogs(cmd, client.New(socket), cli.Ref{Kind: kind.Job, Namespace: "default", Name: "fill"}); err != nil || pod.Name != "fill-2" {
		t.Errorf("got %v, %v", pod, err)
	}
	if _, err := choosePodForLogs(cmd, client.New(socket), cli.Ref{Kind: kind.Job, Namespace: "default", Name: "new"}); err == nil || err.Error() != "job/new has no pods" {
		t.Errorf("got %v", err)
	}
}
