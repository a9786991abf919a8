package apiserver

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
)

// connection sends each request with the credential that is current.
type connection struct {
	current    atomic.Pointer[dialed]
	clockAhead atomic.Int64
	// overlap is how long the connections of the credential before stay open.
	overlap time.Duration
	closed  <-chan struct{}
	close   context.CancelFunc
}

// dialed is the transport of one credential.
type dialed struct {
	http.RoundTripper
	dialer *connrotation.Dialer
	close  context.CancelFunc
}

func newConnection() *connection {
	open, cancel := context.WithCancel(context.Background())
	return &connection{overlap: requestTimeout, closed: open.Done(), close: cancel}
}

func (c *connection) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := c.current.Load().RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if now, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		c.clockAhead.Store(int64(time.Since(now)))
	}
	return response, nil
}

// Use changes the credential, but not the server. Later requests get a new connection, since the server judges
// each by the certificate that it began with. The old one is closed once its requests have had time to end.
func (c *Client) Use(credential *rest.Config) error {
	open, closed := context.WithCancel(context.Background())
	dialer := connrotation.NewDialer((&net.Dialer{Timeout: requestTimeout, KeepAlive: 30 * time.Second}).DialContext)
	cfg := rest.CopyConfig(credential)
	cfg.UserAgent = "podherd"
	cfg.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dialer.DialContext(ctx, network, address)
		if err == nil && open.Err() != nil { // CloseAll has missed it
			_ = conn.Close()
			return nil, net.ErrClosed
		}
		return conn, err
	}
	transport, err := rest.TransportFor(cfg)
	if err != nil {
		closed()
		return err
	}
	if cfg.ExecProvider != nil {
		transport = withPlugin{transport, cfg.ExecProvider.Command, make(chan struct{}, requestBurst)}
	}
	if old := c.connection.current.Swap(&dialed{transport, dialer, closed}); old != nil {
		go func() {
			select {
			case <-c.connection.closed:
			case <-time.After(c.connection.overlap):
			}
			old.hangUp()
		}()
	}
	return nil
}

func (d *dialed) hangUp() {
	d.close()
	d.dialer.CloseAll()
}

// Close ends the requests that are under way, and makes later ones fail.
func (c *Client) Close() {
	c.connection.close()
	c.connection.current.Load().hangUp()
}

// ClockAhead is how far this machine's clock was ahead of the server's at the last answer, to about a second.
func (c *Client) ClockAhead() time.Duration {
	return time.Duration(c.connection.clockAhead.Load()).Truncate(time.Second)
}
