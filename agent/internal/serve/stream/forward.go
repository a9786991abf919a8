package stream

import (
	"context"
	"io"
	"net"
	"net/http"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/cri-streaming/pkg/streaming/portforward"
	"k8s.io/streaming/pkg/httpstream/wsstream"
)

// Dial connects to a port of a pod.
type Dial func(ctx context.Context, pod *v1.Pod, port uint16) (*net.TCPConn, error)

// Forward upgrades the connection, and carries each of its streams to the port that it names. It fails as [Exec] does.
func Forward(w http.ResponseWriter, r *http.Request, idleLimit time.Duration, pod *v1.Pod, dial Dial) error {
	var opts portforward.V4Options
	err := checkUpgrade(r, forwardProtocols)
	if err == nil && wsstream.IsWebSocketRequest(r) {
		opts.Ports, err = requestedPorts(r)
	}
	if err != nil {
		return err
	}
	s := newSession(w, r, idleLimit)
	defer s.close()
	s.unfinished.Store(int32(len(opts.Ports))) //nolint:gosec // at most maxPorts
	portforward.ServePortForward(s, r, forwarder{s, pod, dial}, pod.Name, string(pod.UID), &opts, noIdleTimeout, streamCreationTimeout, portforward.SupportedProtocols)
	if !s.webSocket { // that also ends with its ports, while the client may still be reading
		s.end(nil) // the client has closed the connection
	}
	return nil
}

type forwarder struct {
	*session // the library's own context never ends
	pod      *v1.Pod
	dial     Dial
}

// PortForward fails only if it cannot connect: at an error kubectl drops all its other connections too.
func (f forwarder) PortForward(_ context.Context, _, _ string, port int32, stream io.ReadWriteCloser) error {
	defer f.unfinished.Add(-1)
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	server, err := f.dial(ctx, f.pod, uint16(port))
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	client := output{resettable{stream}, f.session}
	go func() {
		f.sendHeartbeats(ctx, client)
		cancel()
	}()
	go func() {
		_, _ = io.Copy(server, stream)
		_ = server.CloseWrite()
		_, _ = io.Copy(io.Discard, stream) // unread input would stall the client's other streams
	}()
	_, _ = io.Copy(client, server)
	return nil
}

// resettable fails once the client has given up the stream. The library would go on sending.
type resettable struct{ io.Writer }

func (r resettable) Write(data []byte) (int, error) {
	if stream, ok := r.Writer.(interface{ IsFinished() bool }); ok && stream.IsFinished() {
		return 0, io.ErrClosedPipe
	}
	return r.Writer.Write(data)
}
