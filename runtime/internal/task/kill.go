package task

import (
	"context"
	"path/filepath"
	"syscall"
	"time"

	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
	tasktypes "github.com/containerd/containerd/api/types/task"

	"podherd/runtime/internal/procs"
)

// kill signals a container's main process, and says when. A shim would start the OCI runtime for that, which takes several MiB.
// Signals cannot take turns, so a small machine that stops all its pods would run out of memory. Hence the plain case is done here.
func (t *Tasks) kill(ctx context.Context, id string, signal syscall.Signal) (time.Time, error) {
	main, found := t.runningProcess(ctx, id)
	// The runtime thaws a container that it kills.
	if at := time.Now(); found && (signal != syscall.SIGKILL || !procs.MayBeFrozen(main.PID)) && main.Signal(signal) == nil {
		return at, nil
	}
	at := time.Now()
	_, err := t.Conn.TaskService().Kill(ctx, &tasksapi.KillRequest{ContainerID: id, Signal: uint32(signal)})
	return at, err
}

// runningProcess finds the process that runc or crun would signal, if the shim agrees. Another runtime may do more than that.
func (t *Tasks) runningProcess(ctx context.Context, id string) (main procs.Identity, found bool) {
	if !t.seesProcesses(id) || !(Handler{Program: t.program(ctx, id)}).IsKnown() {
		return main, false
	}
	process, _ := t.process(ctx, id, "") // what fails this fails the call to the shim too
	main = recordedProcess(filepath.Join(t.runcState(), id))
	return main, process.GetStatus() == tasktypes.Status_RUNNING && int(process.GetPid()) == main.PID
}

// recordedProcess reads a container's folder in the state of runc or crun. It returns the zero value if it cannot.
func recordedProcess(dir string) procs.Identity {
	var runc struct {
		PID       int   `json:"init_process_pid"`
		StartTime int64 `json:"init_process_start"`
	}
	if readJSON(filepath.Join(dir, "state.json"), &runc) == nil {
		return procs.Identity(runc)
	}
	var crun struct {
		PID       int   `json:"pid"`
		StartTime int64 `json:"process-start-time"`
	}
	_ = readJSON(filepath.Join(dir, "status"), &crun)
	return procs.Identity(crun)
}
