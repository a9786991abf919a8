// Package plugins registers the plugins that put a socket into the kubelet's
// registry folder, each with the [Handler] for its type. Read [Watch] first.
//
// Each socket has a goroutine, so a plugin that hangs holds up no other. An empty folder costs no CPU.
package plugins

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/apimachinery/pkg/util/wait"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// answerTimeout is for the two calls of the registration itself.
const answerTimeout = 10 * time.Second

// Plugin is what a plugin says of itself.
type Plugin struct {
	Name string
	// Endpoint is the path of the socket with its own service.
	Endpoint string
	Versions []string
}

// Handler accepts a plugin, or tells it why not. It may block. deregister is
// called when the plugin's socket goes, but not when the watch ends.
type Handler func(context.Context, Plugin) (deregister func(), err error)

// Config says what to watch.
type Config struct {
	// Dir is made if it is missing.
	Dir string
	// Handlers are by type, such as "CSIPlugin".
	Handlers map[string]Handler
	// Failed is told once of each new reason why a socket is not registered, or Dir is not watched.
	Failed func(path string, err error)
}

// Dial returns a connection to a plugin's socket, which is opened by its first call.
func Dial(socket string) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///localhost", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}))
}

// errSilent is no news: a socket exists before it listens, and outlasts a plugin that was killed.
var errSilent = errors.New("it does not answer")

// keepTrying returns the plugin's deregister, or nil if ctx ended first.
func (cfg Config) keepTrying(ctx context.Context, socket string) func() {
	delay := wait.Backoff{Duration: 20 * time.Millisecond, Factor: 2, Steps: 20, Cap: 2 * time.Minute}.DelayFunc()
	for reported := ""; ; {
		deregister, err := cfg.register(ctx, socket)
		if err == nil {
			return deregister
		} else if ctx.Err() == nil && !errors.Is(err, errSilent) && err.Error() != reported {
			reported = err.Error()
			cfg.Failed(socket, err)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(delay()):
		}
	}
}

func (cfg Config) register(ctx context.Context, socket string) (deregister func(), err error) {
	conn, err := Dial(socket)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	client := registration.NewRegistrationClient(conn)
	asking, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	info, err := client.GetInfo(asking, &registration.InfoRequest{})
	if err != nil {
		return nil, errSilent
	}
	if handle := cfg.Handlers[info.Type]; handle == nil {
		err = fmt.Errorf("podherd has no plugins of type %q", info.Type)
	} else {
		deregister, err = handle(ctx, Plugin{Name: info.Name, Endpoint: cmp.Or(info.Endpoint, socket), Versions: info.SupportedVersions})
	}
	verdict := &registration.RegistrationStatus{PluginRegistered: err == nil}
	if err != nil {
		verdict.Error = err.Error()
	}
	telling, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	if _, untold := client.NotifyRegistrationStatus(telling, verdict); untold != nil && err == nil && ctx.Err() == nil {
		deregister()
		return nil, errSilent
	}
	return deregister, err
}
