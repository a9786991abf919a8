package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	contentapi "github.com/containerd/containerd/api/services/content/v1"
	diffapi "github.com/containerd/containerd/api/services/diff/v1"
	eventsapi "github.com/containerd/containerd/api/services/events/v1"
	imagesapi "github.com/containerd/containerd/api/services/images/v1"
	snapshotsapi "github.com/containerd/containerd/api/services/snapshots/v1"
	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
)

func TestTimeCountsOnlyWhileContainerdAnswers(t *testing.T) {
	for name, c := range map[string]struct{ downFor, answerTakes, want time.Duration }{
		"a healthy containerd": {0, 0, 10 * time.Second},
		"one that is down":     {time.Hour, 0, time.Hour + 9*time.Second},
		"a slow machine":       {0, 5 * time.Second, time.Minute},
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			ctx, cancel := withTimeout(t.Context(), &TimeoutError{"Tasks/Kill", 10 * time.Second}, func(ctx context.Context) error {
				return Sleep(ctx, max(c.downFor-time.Since(began), c.answerTakes))
			})
			defer cancel()
			<-ctx.Done()
			if took := time.Since(began); took != c.want {
				t.Errorf("%s: timed out after %v, want %v", name, took, c.want)
			}
			err := fmt.Errorf("send SIGTERM: %w", OrTimeout(ctx, ctx.Err()))
			if !IsShimTimeout(err) || err.Error() != "send SIGTERM: the pod's containerd shim did not answer Tasks/Kill within 10s" {
				t.Errorf("%s: %v", name, err)
			}
		})
	}
}

func TestCallThatIsAnsweredInTimeCostsNoHealthCheck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := withTimeout(t.Context(), &TimeoutError{"Images/Get", CallTimeout}, func(context.Context) error {
			t.Error("containerd was asked")
			return nil
		})
		time.Sleep(time.Second)
		cancel()
		time.Sleep(time.Hour)
		if err := OrTimeout(ctx, ctx.Err()); err != context.Canceled { //nolint:errorlint // it must be that very error
			t.Error(err)
		}
	})
}

// A misspelt exception would give a long unpack the short timeout.
func TestOtherTimeoutsNameRealMethods(t *testing.T) {
	methods := map[string]bool{}
	for _, service := range []grpc.ServiceDesc{
		contentapi.Content_ServiceDesc, diffapi.Diff_ServiceDesc, eventsapi.Events_ServiceDesc, imagesapi.Images_ServiceDesc,
		snapshotsapi.Snapshots_ServiceDesc, tasksapi.Tasks_ServiceDesc, grpc_health_v1.Health_ServiceDesc,
	} {
		name := service.ServiceName[strings.LastIndexByte(service.ServiceName, '.')+1:]
		for _, method := range service.Methods {
			methods[name+"/"+method.MethodName] = true
		}
		for _, stream := range service.Streams {
			methods[name+"/"+stream.StreamName] = true
		}
	}
	for call := range otherTimeouts {
		if !methods[call] {
			t.Errorf("containerd has no method %s", call)
		}
	}
}

// silentContainerd answers health checks, and holds every other call.
func silentContainerd(t *testing.T) *Conn {
	socket := filepath.Join(t.TempDir(), "sock")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		<-stream.Context().Done()
		return stream.Context().Err()
	}))
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := Dial(Config{Socket: socket, Namespace: "test", Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestCallsAndStreamsOfTheClientTimeOut(t *testing.T) {
	conn := silentContainerd(t)
	for call, do := range map[string]func() error{
		"Tasks/Create": func() error {
			_, err := conn.TaskService().Create(t.Context(), &tasksapi.CreateTaskRequest{})
			return err
		},
		"Containers/ListStream": func() error {
			_, err := conn.ContainerService().List(t.Context())
			return err
		},
	} {
		otherTimeouts[call] = 20 * time.Millisecond
		err := conn.Retry(t.Context(), do)
		delete(otherTimeouts, call)
		if err == nil || !strings.Contains(err.Error(), "did not answer "+call) || IsShimTimeout(err) != (call == "Tasks/Create") {
			t.Errorf("%s: %v", call, err)
		}
	}
}
