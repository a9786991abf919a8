package stream

import (
	"bufio"
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/websocket"
	v1 "k8s.io/api/core/v1"

	"podherd/runtime"
)

type webSocketClient struct {
	*websocket.Conn
	t      *testing.T
	base64 bool
}

func execOverWebSocket(t *testing.T, protocols string, opts Options, process Process) webSocketClient {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { must(t, Exec(w, r, 0, opts, process)) }))
	t.Cleanup(server.Close)
	config, err := websocket.NewConfig("ws://"+server.Listener.Addr().String(), server.URL)
	must(t, err)
	config.Protocol = strings.Fields(protocols)
	conn, err := config.DialContext(t.Context())
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	return webSocketClient{conn, t, strings.Contains(protocols, "base64")}
}

func (c webSocketClient) send(channel byte, text string) {
	if c.base64 {
		channel, text = channel+'0', base64.StdEncoding.EncodeToString([]byte(text))
	}
	must(c.t, websocket.Message.Send(c.Conn, append([]byte{channel}, text...)))
}

// readAll returns what came on each channel.
func (c webSocketClient) readAll() (channels [5]string) {
	for frame := []byte(nil); websocket.Message.Receive(c.Conn, &frame) == nil; {
		channel, text := frame[0], frame[1:]
		if c.base64 {
			decoded, err := base64.StdEncoding.DecodeString(string(text))
			must(c.t, err)
			channel, text = channel-'0', decoded
		}
		channels[channel] += string(text)
	}
	return channels
}

func TestExecSpeaksEachWebSocketProtocol(t *testing.T) {
	const status, text = `{"reason":"ExitCode","message":"7"}`, "exit code 7"
	for protocols, result := range map[string]string{
		"v4.channel.k8s.io": status, "v4.base64.channel.k8s.io": status, "v5.channel.k8s.io v4.channel.k8s.io": status,
		"channel.k8s.io": text, "base64.channel.k8s.io": text, "": text,
	} {
		c := execOverWebSocket(t, protocols, Options{Stdin: true, Stdout: true, Stderr: true}, func(_ context.Context, streams runtime.Streams) (int, error) {
			line, err := bufio.NewReader(streams.Stdin).ReadString('\n')
			fmt.Fprint(streams.Stdout, "read ", line)
			fmt.Fprint(streams.Stderr, "a warning")
			return 7, err
		})
		for range 3 { // with no terminal to take them
			c.send(4, `{"Width":80,"Height":24}`)
		}
		c.send(0, "\x00\xff\n")
		if got := c.readAll(); got[1] != "read \x00\xff\n" || got[2] != "a warning" || !strings.Contains(got[3], result) {
			t.Errorf("%q: got %q", protocols, got)
		}
	}
}

func TestClosingAWebSocketEndsTheProcess(t *testing.T) {
	started := make(chan (<-chan struct{}), 1)
	c := execOverWebSocket(t, "v4.channel.k8s.io", Options{Stdin: true}, func(ctx context.Context, streams runtime.Streams) (int, error) {
		if streams.Stdout != nil || streams.Stderr != nil || streams.Resize != nil {
			t.Errorf("it has more than was asked for: %+v", streams)
		}
		started <- ctx.Done()
		<-ctx.Done()
		return 137, nil
	})
	cancelled := await(t, started, "the start")
	must(t, c.WriteClose(1000))
	await(t, cancelled, "the end of the process")
}

func TestWhatCannotBeUpgradedIsRefusedWithTheCause(t *testing.T) {
	const v4 = "v4.channel.k8s.io"
	for _, test := range []struct{ target, upgrade, protocol, want string }{
		{"/exec", "", "", "needs an upgrade to SPDY/3.1"},
		{"/exec", "websocket", "v5.channel.k8s.io", v4},
		{"/forward?ports=80", "websocket", "SPDY/3.1+portforward.k8s.io", v4},
		{"/forward", "websocket", v4, "needs the parameter ports"},
		{"/forward?ports=80,0", "websocket", v4, `not "0"`},
		{"/forward?port=65536", "websocket", v4, `not "65536"`},
		{"/forward?ports=1" + strings.Repeat(",1", maxPorts), "websocket", v4, "at most 128"},
	} {
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, test.target, nil)
		r.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {test.upgrade}, "Sec-Websocket-Protocol": {test.protocol}}
		var err error
		if test.target == "/exec" {
			err = Exec(w, r, 0, Options{}, nil)
		} else {
			err = Forward(w, r, 0, &v1.Pod{}, nil)
		}
		if !strings.Contains(fmt.Sprint(err), test.want) || w.Body.Len() > 0 {
			t.Errorf("%+v: got %v, and the answer %q", test, err, w.Body)
		}
	}
}
