package apiserver

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"k8s.io/client-go/rest"
)

func TestARequestUnderWayAtAChangeOfCredential(t *testing.T) {
	for name, c := range map[string]struct {
		overlap time.Duration
		then    func(client *Client, answer chan struct{})
		works   bool
	}{
		"is answered":          {time.Hour, func(_ *Client, answer chan struct{}) { close(answer) }, true},
		"ends with the client": {time.Hour, func(client *Client, _ chan struct{}) { client.Close() }, false},
		"ends in time":         {time.Millisecond, func(*Client, chan struct{}) {}, false},
	} {
		t.Run(name, func(t *testing.T) {
			tokens, answer := make(chan string, 2), make(chan struct{})
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				tokens <- r.Header.Get("Authorization")
				w.Header().Set("Content-Type", "application/json")
				if r.URL.Path == "/slow" {
					select {
					case <-answer:
					case <-r.Context().Done():
					}
				}
				fmt.Fprint(w, `{"apiVersion": "v1", "kind": "Node"}`)
			}))
			defer server.Close()
			client, err := New(&rest.Config{Host: server.URL, BearerToken: "old"})
			if err != nil {
				t.Fatal(err)
			}
			defer client.Close()
			client.connection.overlap = c.overlap
			result := make(chan error, 1)
			go func() { result <- client.rest.Post().AbsPath("/slow").Do(t.Context()).Error() }()
			first := <-tokens

			if err := client.Use(&rest.Config{Host: server.URL, BearerToken: "new"}); err != nil {
				t.Fatal(err)
			} else if _, err := client.Nodes().Get(t.Context(), "node"); err != nil {
				t.Fatal(err)
			} else if second := <-tokens; first != "Bearer old" || second != "Bearer new" {
				t.Errorf("the server saw %q and then %q", first, second)
			}
			c.then(client, answer)
			if err := <-result; (err == nil) != c.works {
				t.Errorf("the request ended with %v", err)
			}
		})
	}
}
