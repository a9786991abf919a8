package remote

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

type host func(*http.Request) (*http.Response, error)

func (h host) RoundTrip(req *http.Request) (*http.Response, error) { return h(req) }

func clientOf(h host) *http.Client {
	return &http.Client{Transport: &transport{&Session{Received: func(int64) {}}, h}}
}

func TestOnlySilenceIsAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		resp, err := clientOf(func(req *http.Request) (*http.Response, error) {
			body, w := io.Pipe()
			go func() {
				for range 5 {
					time.Sleep(50 * time.Second)
					fmt.Fprint(w, "x")
				}
				<-req.Context().Done()
				w.CloseWithError(req.Context().Err())
			}()
			return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
		}).Get("https://example.com/")
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		time.Sleep(time.Hour) // a slow disk
		if got, err := io.ReadAll(resp.Body); string(got) != "xxxxx" || !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("got %q, %v", got, err)
		}
	})
}

func TestARedirectTakesNoCredentialsToAnotherHost(t *testing.T) {
	for target, want := range map[string]string{
		"https://example.com/blob":      "login",
		"http://example.com/blob":       "",
		"https://example.com:8443/blob": "",
		"https://cdn.example.com/blob":  "",
	} {
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://example.com/", nil)
		req.Header.Set("Authorization", "login")
		resp, err := clientOf(func(req *http.Request) (*http.Response, error) {
			if req.URL.Path == "/" {
				return &http.Response{StatusCode: http.StatusFound, Header: http.Header{"Location": {target}}, Body: http.NoBody, Request: req}, nil
			}
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(req.Header.Get("Authorization")))}, nil
		}).Do(req)
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := io.ReadAll(resp.Body); string(got) != want {
			t.Errorf("%s got %q, want %q", target, got, want)
		}
		resp.Body.Close()
	}
}
