package task

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	shimapi "github.com/containerd/containerd/api/runtime/task/v2"
	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/ttrpc"
)

// watchShim waits for a container's exit at its shim, in the background, and
// leaves it in the event cache. It is for a time when containerd is away: since 1.7
// it deletes stopped tasks as it starts, and the shim's event gets there before
// any subscriber. A finished init container or job would seem to have failed.
func (t *Tasks) watchShim(id string) {
	if _, already := t.shimWaits.LoadOrStore(id, struct{}{}); already {
		return
	}
	t.background.Go(func() {
		defer t.shimWaits.Delete(id)
		if exit, err := waitAtShim(t.ctx, t.runcState(), id); err == nil {
			t.events.update(func() { t.events.exits[id] = exit })
		} else {
			t.Conn.Logger.Debug("cannot ask a shim for an exit", "container", id, "reason", err)
		}
	})
}

// shimServices are the names under which shims serve the same calls, newest first.
var shimServices = []string{"containerd.task.v3.Task", "containerd.task.v2.Task"}

func dialShim(ctx context.Context, socket string) (*ttrpc.Client, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil, err
	}
	return ttrpc.NewClient(conn), nil
}

func waitAtShim(ctx context.Context, runcState, id string) (Exit, error) {
	socket, err := shimSocket(runcState, id)
	if err != nil {
		return Exit{}, err
	}
	shim, err := dialShim(ctx, socket)
	if err != nil {
		return Exit{}, err
	}
	defer func() { _ = shim.Close() }()
	for _, service := range shimServices {
		var waited tasksapi.WaitResponse // on the wire, the shim's messages are the daemon's
		if err = shim.Call(ctx, service, "Wait", &tasksapi.WaitRequest{ContainerID: id}, &waited); err == nil {
			exit := Exit{Code: int32(waited.GetExitStatus()), At: waited.GetExitedAt().AsTime()}
			exit.OOMKilled = exit.Code == killedCode && oomKilledAtShim(ctx, shim, service, id)
			return exit, nil
		}
	}
	return Exit{}, err
}

// oomKilledAtShim asks while the cgroup is still there: it goes with the task, or under systemd even sooner.
func oomKilledAtShim(ctx context.Context, shim *ttrpc.Client, service, id string) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	var answer shimapi.StatsResponse
	if shim.Call(ctx, service, "Stats", &shimapi.StatsRequest{ID: id}, &answer) != nil {
		return false
	}
	kills, _ := oomKillsIn(answer.GetStats())
	return kills > 0
}

// shimSocket reads the address that containerd recorded in the container's bundle.
func shimSocket(runcState, id string) (string, error) {
	bundle, err := findBundle(runcState, id)
	if err != nil {
		return "", err
	}
	var recorded struct{ Address string }
	if err = readJSON(filepath.Join(bundle, "bootstrap.json"), &recorded); err != nil { // before containerd 2
		var text []byte
		text, err = os.ReadFile(filepath.Join(bundle, "address"))
		recorded.Address = string(text)
	}
	return strings.TrimPrefix(recorded.Address, "unix://"), err
}

// runcState is where runc keeps the state of this namespace's containers.
func (t *Tasks) runcState() string { return filepath.Join(t.RuncRoot, t.Conn.Namespace) }

func (t *Tasks) bundle(id string) (string, error) { return findBundle(t.runcState(), id) }

// findBundle finds the container's folder in runc's state.
func findBundle(runcState, id string) (string, error) {
	var state struct{ Config struct{ Labels []string } }
	dir := filepath.Join(runcState, id)
	if err := readJSON(filepath.Join(dir, "state.json"), &state); errors.Is(err, fs.ErrNotExist) {
		var crun struct{ Bundle string }
		err := readJSON(filepath.Join(dir, "status"), &crun)
		return crun.Bundle, err
	} else if err != nil {
		return "", err
	}
	for _, label := range state.Config.Labels {
		if bundle, ok := strings.CutPrefix(label, "bundle="); ok {
			return bundle, nil
		}
	}
	return "", errors.New("runc's state names no bundle")
}

// removeShimSocket removes what a killed shim leaves, and any of containerd 2: that looks
// for its socket under its first container's name instead of its group's.
func (t *Tasks) removeShimSocket(group string) {
	for _, socket := range t.groupSockets(group) {
		_ = os.Remove(socket)
	}
}

// groupSockets returns where the shim of the containers with a groupAnnotation may listen.
func (t *Tasks) groupSockets(group string) (sockets []string) {
	resolved, _ := filepath.EvalSymlinks(t.Conn.Socket) // the name is made from containerd's own spelling
	for _, address := range []string{t.Conn.Socket, resolved} {
		sockets = append(sockets, fmt.Sprintf("/run/containerd/s/%x", sha256.Sum256([]byte(filepath.Join(address, t.Conn.Namespace, group)))))
	}
	return sockets
}

func readJSON[T any](path string, into *T) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}

func isShimDead(err error) bool { return err != nil && strings.Contains(err.Error(), "ttrpc: closed") }
