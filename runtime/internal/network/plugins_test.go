package network

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
	v1 "k8s.io/api/core/v1"
)

// hangingPlugin never returns for the pod "stuck", even when it is killed.
type hangingPlugin struct {
	invoke.Exec
	end chan struct{}
}

func (hangingPlugin) FindInPath(plugin string, _ []string) (string, error) { return plugin, nil }

func (p hangingPlugin) ExecPlugin(_ context.Context, _ string, _ []byte, env []string) ([]byte, error) {
	if slices.Contains(env, "CNI_CONTAINERID=stuck") {
		<-p.end
	}
	return []byte(`{"cniVersion": "1.0.0", "ips": [{"address": "10.9.0.2/24"}]}`), nil
}

func TestAPluginThatHangsForOnePodDoesNotBlockAnother(t *testing.T) {
	dir := t.TempDir()
	const conf = `{"cniVersion": "1.0.0", "name": "own", "plugins": [{"type": "x", "capabilities": {"portMappings": true}}]}`
	if err := os.WriteFile(filepath.Join(dir, "10.conflist"), []byte(conf), 0o600); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		plugin := hangingPlugin{end: make(chan struct{})}
		defer close(plugin.end)
		n := newNetwork(Config{ConfDir: dir, Dir: dir})
		n.cni = libcni.NewCNIConfigWithCacheDir(nil, dir, pluginExec{plugin})
		var all sync.WaitGroup
		began := time.Now()
		for _, c := range []struct{ uid, want string }{
			{"stuck", `2m0s plugin type="x" failed (add): timed out after 2m0s`},
			{"other", "10s <nil>"},
		} {
			all.Go(func() {
				_, err := n.Attach(t.Context(), Pod{UID: c.uid, Ports: []v1.ContainerPort{{HostPort: 80}}})
				if got := fmt.Sprint(time.Since(began), " ", err); got != c.want {
					t.Errorf("%s: got %s, want %s", c.uid, got, c.want)
				}
			})
			synctest.Wait()
		}
		all.Wait()
	})
}

func TestDetachFailsIfTheAttachmentsCannotBeRead(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "cache"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	n := newNetwork(Config{ConfDir: dir, Dir: dir, Logger: slog.New(slog.DiscardHandler)})
	if err := n.Detach(t.Context(), Pod{UID: "a"}); !errors.Is(err, syscall.ENOTDIR) {
		t.Errorf("got %v", err)
	}
}

func TestOnlyAnIdlePortmapIsLeftOut(t *testing.T) {
	const fixed = `{"type": "portmap", "runtimeConfig": {"portMappings": [{"hostPort": 80, "containerPort": 80}]}}`
	for _, c := range []struct {
		plugins string
		ports   int
		want    []string
	}{
		{`{"type": "ptp"}, {"type": "portmap"}, {"type": "tuning"}`, 0, []string{"ptp", "tuning"}},
		{`{"type": "ptp"}, {"type": "portmap"}`, 1, []string{"ptp", "portmap"}},
		{`{"type": "ptp"}, ` + fixed, 0, []string{"ptp", "portmap"}},
		{`{"type": "portmap"}`, 0, []string{"portmap"}},
	} {
		list, err := libcni.ConfListFromBytes([]byte(`{"name": "own", "plugins": [` + c.plugins + `]}`))
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, plugin := range withoutIdlePlugins(list, Pod{Ports: make([]v1.ContainerPort, c.ports)}).Plugins {
			got = append(got, plugin.Network.Type)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s with %d ports: got %v, want %v", c.plugins, c.ports, got, c.want)
		}
	}
}
