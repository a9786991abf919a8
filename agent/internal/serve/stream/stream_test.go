package stream

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"podherd/runtime"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// client is kubectl's side of one session with a server on loopback.
type client struct {
	t          *testing.T
	conn       net.Conn
	spdy       httpstream.Connection
	stopServer context.CancelFunc
	served     chan struct{} // closed when the handler has returned
}

func connect(t *testing.T, protocol string, handler http.HandlerFunc) *client {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	c := &client{t: t, stopServer: stop, served: make(chan struct{})}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer close(c.served)
		handler(w, r)
	}))
	server.Config.BaseContext = func(net.Listener) context.Context { return ctx }
	server.Start()
	t.Cleanup(server.Close)

	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL, nil)
	must(t, err)
	request.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"SPDY/3.1"}, "X-Stream-Protocol-Version": {protocol}}
	c.conn, err = net.Dial("tcp", server.Listener.Addr().String())
	must(t, err)
	t.Cleanup(c.leave)
	must(t, errors.Join(c.conn.SetDeadline(time.Now().Add(time.Minute)), request.Write(c.conn)))
	response, err := http.ReadResponse(bufio.NewReader(c.conn), request)
	must(t, err)
	if must(t, response.Body.Close()); response.StatusCode != http.StatusSwitchingProtocols {
		t.Fatalf("the upgrade gave %s", response.Status)
	}
	c.spdy, err = spdy.NewClientConnection(c.conn)
	must(t, err)
	return c
}

// leave drops the connection without a word, as a client that is killed does.
func (c *client) leave() {
	c.t.Helper()
	_ = c.conn.Close()
	await(c.t, c.served, "the end of the handler")
}

func await[T any](t *testing.T, from <-chan T, what string) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(time.Minute):
		t.Fatalf("%s never came", what)
	}
	return value
}

func (c *client) open(streamType string, headers http.Header) httpstream.Stream {
	c.t.Helper()
	headers.Set(v1.StreamType, streamType)
	stream, err := c.spdy.CreateStream(headers.Clone())
	must(c.t, err)
	return stream
}

// readAll reads in the background: one unread stream holds up the others.
func readAll(stream io.Reader) <-chan string {
	read := make(chan string, 1)
	go func() {
		text, _ := io.ReadAll(stream) // an error shows as missing text
		read <- string(text)
	}()
	return read
}

func wantText(t *testing.T, what string, read <-chan string, want string) {
	t.Helper()
	if got := await(t, read, what); got != want {
		t.Errorf("%s: got %d bytes, %.100q; want %d, %.100q", what, len(got), got, len(want), want)
	}
}

type execClient struct {
	*client
	stdin, resize          httpstream.Stream
	stdout, stderr, result <-chan string
}

func startExec(t *testing.T, opts Options, process Process) execClient {
	t.Helper()
	c := execClient{client: connect(t, "v4.channel.k8s.io", func(w http.ResponseWriter, r *http.Request) { must(t, Exec(w, r, 0, opts, process)) })}
	c.result = readAll(c.open(v1.StreamTypeError, http.Header{}))
	if opts.Stdin {
		c.stdin = c.open(v1.StreamTypeStdin, http.Header{})
	}
	c.stdout = readAll(c.open(v1.StreamTypeStdout, http.Header{}))
	if opts.TTY {
		c.resize = c.open(v1.StreamTypeResize, http.Header{})
	} else if opts.Stderr {
		c.stderr = readAll(c.open(v1.StreamTypeStderr, http.Header{}))
	}
	return c
}

// wantResult compares the end of "Success", of "exit CODE", or of a failure's message.
func (c execClient) wantResult(want string) {
	c.t.Helper()
	var status metav1.Status
	must(c.t, json.Unmarshal([]byte(await(c.t, c.result, "the result")), &status))
	got := status.Status + status.Message
	if status.Reason == "NonZeroExitCode" && status.Details.Causes[0].Type == "ExitCode" {
		got = "exit " + status.Details.Causes[0].Message
	}
	if !strings.HasSuffix(got, want) {
		c.t.Errorf("the result is %q, want %q", got, want)
	}
}

func TestExecDeliversAllOutputAndTheExitCode(t *testing.T) {
	long := strings.Repeat("output ", 200_000)
	for _, test := range []struct {
		code int
		err  error
		want string
	}{{0, nil, "Success"}, {1, nil, "exit 1"}, {137, nil, "exit 137"}, {1, errors.New("no such file"), "no such file"}} {
		c := startExec(t, Options{Stdout: true, Stderr: true}, func(_ context.Context, streams runtime.Streams) (int, error) {
			if streams.Stdin != nil || streams.TTY || streams.Resize != nil {
				t.Errorf("it has more than was asked for: %+v", streams)
			}
			fmt.Fprint(streams.Stdout, long)
			fmt.Fprint(streams.Stderr, "a warning")
			return test.code, test.err
		})
		c.wantResult(test.want)
		wantText(t, "stdout", c.stdout, long)
		wantText(t, "stderr", c.stderr, "a warning")
	}
}

func TestExecPassesOnTheEndOfStdin(t *testing.T) {
	c := startExec(t, Options{Stdin: true, Stdout: true}, func(_ context.Context, streams runtime.Streams) (int, error) {
		input, err := io.ReadAll(streams.Stdin)
		fmt.Fprintf(streams.Stdout, "read %q", input)
		return 0, err
	})
	fmt.Fprint(c.stdin, "a\x00b")
	_ = c.stdin.Close() // the session may end before this call does
	wantText(t, "stdout", c.stdout, `read "a\x00b"`)
	c.wantResult("Success")
}

func TestExecPassesOnEachSizeOfTheTerminal(t *testing.T) {
	c := startExec(t, Options{Stdout: true, TTY: true}, func(ctx context.Context, streams runtime.Streams) (int, error) {
		fmt.Fprint(streams.Stdout, "terminal: ", streams.TTY)
		for width, height, ok := streams.Resize(ctx); ok; width, height, ok = streams.Resize(ctx) {
			fmt.Fprintf(streams.Stdout, " %dx%d", width, height)
		}
		return 0, nil
	})
	fmt.Fprint(c.resize, `{"Width":80,"Height":24}`+"\n"+`{"Width":200,"Height":50}`+"\n")
	_ = c.resize.Close() // the session may end before this call does
	wantText(t, "stdout", c.stdout, "terminal: true 80x24 200x50")
}

// startEndless returns once a process runs that ends only with its context.
func startEndless(t *testing.T) (c execClient, cancelled <-chan struct{}) {
	t.Helper()
	started := make(chan (<-chan struct{}), 1)
	c = startExec(t, Options{Stdout: true}, func(ctx context.Context, _ runtime.Streams) (int, error) {
		started <- ctx.Done()
		<-ctx.Done()
		return 137, nil
	})
	return c, await(t, started, "the start")
}

func TestExecEndsTheProcessWhenTheClientLeaves(t *testing.T) {
	c, cancelled := startEndless(t)
	c.leave()
	await(t, cancelled, "the end of the process")
}

func TestExecTellsTheClientThatTheAgentIsStopping(t *testing.T) {
	c, _ := startEndless(t)
	c.stopServer()
	c.wantResult("the agent is stopping")
}

// startForward serves a pod in which only port 80 is open. Each dial waits until its
// connection, or nil, is taken from the channel: the library would reset a stream that it has not yet accepted.
func startForward(t *testing.T) (*client, <-chan net.Conn) {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	accepted := make(chan net.Conn)
	dial := func(_ context.Context, pod *v1.Pod, port uint16) (*net.TCPConn, error) {
		if port != 80 {
			accepted <- nil
			return nil, fmt.Errorf("nothing listens on port %d of %s", port, pod.Name)
		}
		conn, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
		if err == nil {
			var inPod net.Conn
			inPod, err = listener.Accept()
			accepted <- inPod
		}
		return conn, err
	}
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web"}}
	return connect(t, "portforward.k8s.io", func(w http.ResponseWriter, r *http.Request) { must(t, Forward(w, r, 0, pod, dial)) }), accepted
}

func (c *client) forward(id, port string) (data httpstream.Stream, failure <-chan string) {
	c.t.Helper()
	headers := http.Header{}
	headers.Set(v1.PortHeader, port)
	headers.Set(v1.PortForwardRequestIDHeader, id)
	failure = readAll(c.open(v1.StreamTypeError, headers))
	return c.open(v1.StreamTypeData, headers), failure
}

func TestForwardCarriesAHalfCloseAndOutlivesARefusal(t *testing.T) {
	c, accepted := startForward(t)
	_, failure := c.forward("0", "81")
	await(t, accepted, "the dial")
	if got := await(t, failure, "the refusal"); !strings.Contains(got, "nothing listens on port 81 of web") {
		t.Errorf("the refusal is %q", got)
	}

	data, failure := c.forward("1", "80")
	answer, inPod := readAll(data), await(t, accepted, "the connection")
	fmt.Fprint(data, "question")
	must(t, data.Close())
	wantText(t, "the request", readAll(inPod), "question")
	fmt.Fprint(inPod, "answer")
	must(t, inPod.Close())
	wantText(t, "the response", answer, "answer")
	wantText(t, "the error", failure, "")
}

func TestForwardClosesThePodsConnectionsWhenTheClientLeaves(t *testing.T) {
	c, accepted := startForward(t)
	c.forward("0", "80")
	inPod := await(t, accepted, "the connection")
	defer inPod.Close()
	c.leave()
	wantText(t, "the end of the connection", readAll(inPod), "")
}
