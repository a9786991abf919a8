package client

import (
	"context"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/cmd/podherd/internal/kind"
)

// frozenAgent takes requests and never answers. It is on a pipe, as a socket would stall synctest's clock.
func frozenAgent() *Client {
	c := New("/agent.sock")
	c.transport.DialContext = func(context.Context, string, string) (net.Conn, error) {
		ours, theirs := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, theirs) }()
		return ours, nil
	}
	return c
}

func errorOf[T any](_ T, err error) error { return err }

func TestOnlyWorkOfUnknownLengthWaitsForAFrozenAgent(t *testing.T) {
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}}
	for name, test := range map[string]struct {
		waits bool
		call  func(context.Context, *Client) error
	}{
		"list":       {false, func(ctx context.Context, c *Client) error { return errorOf(c.Pods(ctx, "")) }},
		"delete":     {false, func(ctx context.Context, c *Client) error { return errorOf(c.DeletePod(ctx, "shop", "web", nil)) }},
		"plan":       {false, func(ctx context.Context, c *Client) error { return errorOf(c.Plan(ctx, nil)) }},
		"kubeconfig": {false, func(ctx context.Context, c *Client) error { return errorOf(c.Kubeconfig(ctx)) }},
		"uncordon":   {false, func(ctx context.Context, c *Client) error { return c.Uncordon(ctx) }},
		"drain":      {true, func(ctx context.Context, c *Client) error { return c.Drain(ctx) }},
		"stop": {true, func(ctx context.Context, c *Client) error {
			return errorOf(c.Act(ctx, "stop", kind.Pod, "shop", "web"))
		}},
		"watch":     {true, func(ctx context.Context, c *Client) error { return c.Watch(ctx, podsIn(""), "", nil) }},
		"logs":      {true, func(ctx context.Context, c *Client) error { return c.Logs(ctx, pod, &v1.PodLogOptions{}, io.Discard) }},
		"claims rm": {true, func(ctx context.Context, c *Client) error { return errorOf(c.RemoveClaim(ctx, "shop", "data")) }},
		"pull":      {true, func(ctx context.Context, c *Client) error { return errorOf(c.PullImage(ctx, "nginx", nil)) }},
		"import": {true, func(ctx context.Context, c *Client) error {
			return errorOf(c.ImportImages(ctx, strings.NewReader("tar")))
		}},
		"image rm": {true, func(ctx context.Context, c *Client) error { return errorOf(c.RemoveImage(ctx, "nginx")) }},
		"prune":    {true, func(ctx context.Context, c *Client) error { return errorOf(c.PruneImages(ctx, false)) }},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			defer time.AfterFunc(time.Hour, cancel).Stop()
			began := time.Now()
			err := test.call(ctx, frozenAgent())
			wantTime, wantErr := 30*time.Second, "the agent at /agent.sock did not answer within 30s\nSee "
			if test.waits {
				wantTime, wantErr = time.Hour, "context canceled"
			}
			if took := time.Since(began); took != wantTime || err == nil || !strings.Contains(err.Error(), wantErr) {
				t.Errorf("%s: got %v after %s, want %q after %s", name, err, took, wantErr, wantTime)
			}
		})
	}
}

// Root may open any socket, so a real one cannot show this.
func TestAForbiddenSocketAsksForSudo(t *testing.T) {
	c := New("/agent.sock")
	c.transport.DialContext = func(context.Context, string, string) (net.Conn, error) {
		return nil, &net.OpError{Op: "dial", Err: os.NewSyscallError("connect", syscall.EACCES)}
	}
	if err := c.Drain(t.Context()); err == nil || !strings.Contains(err.Error(), "run this command with sudo") {
		t.Errorf("got %v", err)
	}
}
