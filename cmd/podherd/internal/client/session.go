package client

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

// TerminalSize is a terminal's width and height.
type TerminalSize = remotecommand.TerminalSize

// Session is a command to run in or beside a pod.
type Session struct {
	Container string
	Command   []string
	// Image, if set, runs the command in a debug container.
	Image          string
	Stdin          io.Reader // or nil
	Stdout, Stderr io.Writer
	// Sizes, if set, asks for a terminal.
	Sizes <-chan TerminalSize
}

// Exec speaks kubectl's protocol for exec, and returns the command's exit code.
func (c *Client) Exec(ctx context.Context, pod *v1.Pod, s Session) (int, error) {
	conn, err := c.upgrade(ctx, s.request(pod))
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	spdyConn, err := spdy.NewClientConnection(conn)
	if err != nil {
		return 0, c.explain(err)
	}
	streams := map[string]httpstream.Stream{}
	for _, name := range s.streams() {
		headers := http.Header{}
		headers.Set(remotecommand.StreamType, name)
		if streams[name], err = spdyConn.CreateStream(headers); err != nil {
			return 0, c.explain(err)
		}
	}
	result, err := s.copyStreams(streams, conn)
	if err != nil {
		return 0, err
	}
	var status metav1.Status
	if json.Unmarshal(result, &status) != nil {
		return 0, c.explain(io.ErrUnexpectedEOF)
	}
	return exitCode(status)
}

// streams names those that the session opens.
func (s Session) streams() []string {
	names := []string{remotecommand.StreamTypeError, remotecommand.StreamTypeStdout, remotecommand.StreamTypeStderr}
	if s.Sizes != nil {
		names[2] = remotecommand.StreamTypeResize
	}
	if s.Stdin != nil {
		names = append(names, remotecommand.StreamTypeStdin)
	}
	return names
}

func (s Session) request(pod *v1.Pod) request {
	r := podsIn(pod.Namespace).request(pod.Name, "exec")
	r.method, r.query = http.MethodPost, url.Values{
		"container": {s.Container}, "command": s.Command, "stdout": {"true"}, "stderr": {strconv.FormatBool(s.Sizes == nil)},
		"stdin": {strconv.FormatBool(s.Stdin != nil)}, "tty": {strconv.FormatBool(s.Sizes != nil)},
	}
	if s.Image != "" {
		r.api, r.path[len(r.path)-1] = podherdAPI, "debug"
		r.query.Set("image", s.Image)
	}
	return r
}

// copyStreams returns when the agent has ended every output. It does not wait for the input, which may never end.
func (s Session) copyStreams(streams map[string]httpstream.Stream, conn io.Closer) (result []byte, err error) {
	if stdin := streams[remotecommand.StreamTypeStdin]; stdin != nil {
		go func() {
			_, _ = io.Copy(stdin, s.Stdin)
			_ = stdin.Close()
		}()
	}
	if resize := streams[remotecommand.StreamTypeResize]; resize != nil {
		go func() {
			for size := range s.Sizes {
				_ = json.NewEncoder(resize).Encode(size) // the outputs show a lost connection
			}
		}()
	}
	var outputs errgroup.Group
	for name, w := range map[string]io.Writer{remotecommand.StreamTypeStdout: s.Stdout, remotecommand.StreamTypeStderr: s.Stderr} {
		if stream := streams[name]; stream != nil {
			outputs.Go(func() error {
				_, err := io.Copy(w, stream)
				if err != nil {
					_ = conn.Close()
					_, _ = io.Copy(io.Discard, stream) // or the other streams would never end
				}
				return err
			})
		}
	}
	result, _ = io.ReadAll(streams[remotecommand.StreamTypeError])
	return result, outputs.Wait()
}

func exitCode(status metav1.Status) (int, error) {
	if status.Status == metav1.StatusSuccess {
		return 0, nil
	}
	if status.Reason == remotecommand.NonZeroExitCodeReason && status.Details != nil && len(status.Details.Causes) > 0 {
		return strconv.Atoi(status.Details.Causes[0].Message)
	}
	return 0, errors.New(strings.TrimPrefix(strings.TrimPrefix(status.Message, "Internal error occurred: "), "error executing command in container: "))
}

func (c *Client) upgrade(ctx context.Context, r request) (_ net.Conn, err error) {
	if err := c.logIn(ctx); err != nil {
		return nil, err
	}
	req, err := r.build(ctx)
	if err != nil {
		return nil, err
	}
	req.Header.Set(httpstream.HeaderConnection, httpstream.HeaderUpgrade)
	req.Header.Set(httpstream.HeaderUpgrade, spdy.HeaderSpdy31)
	req.Header.Set(httpstream.HeaderProtocolVersion, remotecommand.StreamProtocolV4Name)
	conn, err := c.transport.DialContext(ctx, "", "")
	if err != nil {
		return nil, c.explain(err)
	}
	defer func() {
		if err != nil {
			_ = conn.Close()
		}
	}()
	_ = req.Write(conn) // a refusal can come before the end of the request
	// The agent sends nothing after its answer until it is spoken to, so the reader takes no more than that.
	resp, err := http.ReadResponse(bufio.NewReader(conn), req)
	if err != nil {
		return nil, c.explain(err)
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusSwitchingProtocols:
		return conn, nil
	case http.StatusRequestHeaderFieldsTooLarge:
		return nil, errors.New("the command is longer than the agent's limit of 64 KiB; pass it on standard input, with -i")
	}
	return nil, c.statusError(resp)
}
