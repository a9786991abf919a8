package remote

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/distribution/reference"
	imagespec "github.com/opencontainers/image-spec/specs-go/v1"
)

const (
	blobText = "0123456789"
	forever  = 1000 * time.Hour
)

// pause reads as nothing, after a while.
type pause struct {
	req *http.Request
	d   time.Duration
}

func (p pause) Read([]byte) (int, error) {
	select {
	case <-p.req.Context().Done():
		return 0, p.req.Context().Err()
	case <-time.After(p.d):
		return 0, io.EOF
	}
}

// registry connects and answers after the given times. Each answer breaks off after four bytes with what then returns.
func registry(connect, answer time.Duration, then func(*http.Request) io.Reader) host {
	return func(req *http.Request) (*http.Response, error) {
		if _, err := io.ReadAll(pause{req, connect}); err != nil {
			return nil, err
		}
		if trace := httptrace.ContextClientTrace(req.Context()); trace != nil && trace.ConnectDone != nil {
			trace.ConnectDone("tcp", req.URL.Host, nil)
		}
		if _, err := io.ReadAll(pause{req, answer}); err != nil {
			return nil, err
		}
		var from int
		_, _ = fmt.Sscanf(req.Header.Get("Range"), "bytes=%d-", &from)
		body := io.Reader(strings.NewReader(blobText[from:]))
		if from+4 < len(blobText) && then != nil {
			body = io.MultiReader(io.LimitReader(body, 4), then(req), body)
		}
		header := http.Header{"Content-Range": {fmt.Sprintf("bytes %d-9/10", from)}}
		return &http.Response{StatusCode: http.StatusPartialContent, Header: header, Body: io.NopCloser(body), Request: req}, nil
	}
}

// download reads a blob with containerd's own client, on whose retries the limits count.
func download(ctx context.Context, s *Session, h host) (text []byte, err error) {
	s.Image, _ = reference.ParseDockerRef("example.test/shop:1")
	s.Received = func(int64) {}
	err = s.Try(ctx, func(ctx context.Context, _ remotes.Resolver) error {
		hosts := docker.ConfigureDefaultRegistries(docker.WithClient(&http.Client{Transport: &transport{s, h}}))
		fetcher, err := docker.NewResolver(docker.ResolverOptions{Hosts: hosts}).Fetcher(ctx, s.Image.String())
		if err != nil {
			return err
		}
		blob, err := fetcher.Fetch(ctx, imagespec.Descriptor{Digest: "sha256:0", Size: int64(len(blobText))})
		if err != nil {
			return err
		}
		defer blob.Close()
		text, err = io.ReadAll(blob)
		return err
	})
	return text, err
}

func TestHowLongARegistryIsWaitedFor(t *testing.T) {
	stall := func(d time.Duration) func(*http.Request) io.Reader {
		return func(req *http.Request) io.Reader { return pause{req, d} }
	}
	reset := func(*http.Request) io.Reader { return iotest.ErrReader(syscall.ECONNRESET) }
	silentBody := host(func(req *http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(pause{req, forever}), Request: req}, nil
	})
	for name, c := range map[string]struct {
		canFallBack bool
		registry    host
		after       time.Duration
		wantErr     string
	}{
		"a slow answer":                {false, registry(0, 50*time.Second, nil), 50 * time.Second, ""},
		"a pause":                      {false, registry(0, 0, stall(45*time.Second)), 45 * time.Second, ""},
		"connections that die":         {false, registry(0, 0, stall(forever)), 2 * time.Minute, ""},
		"connections that are reset":   {false, registry(0, 0, reset), 0, ""},
		"no answer":                    {false, registry(0, forever, nil), 5 * time.Minute, "sent nothing for 1m0s"},
		"no data":                      {false, silentBody, 4 * time.Minute, "sent nothing for 1m0s"},
		"with a copy, a slow registry": {true, registry(5*time.Second, 10*time.Second, stall(15*time.Second)), 30 * time.Second, ""},
		"with a copy, no connection":   {true, registry(forever, 0, nil), 6 * time.Second, "no connection to example.test within 6s"},
		"with a copy, no answer":       {true, registry(0, forever, nil), 20 * time.Second, "sent nothing for 20s"},
		"with a copy, no data":         {true, silentBody, 20 * time.Second, "sent nothing for 20s"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began := time.Now()
				text, err := download(t.Context(), &Session{CanFallBack: c.canFallBack}, c.registry)
				if took := time.Since(began).Round(time.Second); took != c.after || (string(text) == blobText) != (c.wantErr == "") || !strings.Contains(fmt.Sprint(err), c.wantErr) {
					t.Errorf("got %q, %v after %v", text, err, took)
				}
			})
		})
	}
}
