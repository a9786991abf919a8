package plugins

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

type story struct {
	*testing.T
	dir   string
	mu    sync.Mutex
	lines []string
}

func (s *story) say(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lines = append(s.lines, fmt.Sprintf(format, args...))
}

func (s *story) saw(line string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Contains(s.lines, line)
}

func (s *story) await(lines ...string) {
	s.Helper()
	for _, line := range lines {
		for began := time.Now(); !s.saw(line); time.Sleep(time.Millisecond) {
			if time.Since(began) > time.Minute {
				s.Fatalf("never saw %q", line)
			}
		}
	}
}

type plugin struct {
	registration.UnimplementedRegistrationServer
	story      *story
	name, kind string
}

func (p plugin) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Name: p.name, Type: p.kind}, nil
}

func (p plugin) NotifyRegistrationStatus(_ context.Context, status *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	p.story.say("%s hears %v %s", p.name, status.PluginRegistered, status.Error)
	return &registration.RegistrationStatusResponse{}, nil
}

func (s *story) serve(path, name, kind string) (stop func()) {
	path = filepath.Join(s.dir, path)
	err := os.MkdirAll(filepath.Dir(path), 0o700)
	listener, errListen := net.Listen("unix", path)
	if err := errors.Join(err, errListen); err != nil {
		s.Fatal(err)
	}
	server := grpc.NewServer()
	registration.RegisterRegistrationServer(server, plugin{story: s, name: name, kind: kind})
	go func() { _ = server.Serve(listener) }()
	s.Cleanup(server.Stop)
	return server.GracefulStop
}

func TestPluginsComeAndGo(t *testing.T) {
	s := &story{T: t, dir: t.TempDir()}
	stopEarly := s.serve("a", "early", "Test")
	s.serve(".hidden/a", "hidden", "Test")
	s.serve("hangs", "hangs", "Test")
	ctx, end := context.WithCancel(t.Context())
	var watch sync.WaitGroup
	watch.Go(func() {
		Watch(ctx, Config{Dir: s.dir, Failed: func(path string, err error) { s.say("%s: %v", filepath.Base(path), err) }, Handlers: map[string]Handler{
			"Test": func(ctx context.Context, p Plugin) (func(), error) {
				switch p.Name {
				case "hangs":
					<-ctx.Done()
					return nil, ctx.Err()
				case "bad":
					return nil, errors.New("too old")
				}
				s.say("%s is at %s", p.Name, filepath.Base(p.Endpoint))
				return func() { s.say("%s is gone", p.Name) }, nil
			},
		}})
	})
	s.await("early is at a", "early hears true ")
	s.serve("new/folder/b", "bad", "Test")
	s.serve("c", "odd", "Other")
	s.await("bad hears false too old", "b: too old", `odd hears false podherd has no plugins of type "Other"`)
	stopEarly()
	s.serve("a", "next", "Test")
	s.await("early is gone", "next hears true ")
	end()
	if watch.Wait(); s.saw("next is gone") || s.saw("hidden is at a") {
		t.Errorf("got %q", s.lines)
	}
}
