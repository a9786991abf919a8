package runtime

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
	v1 "k8s.io/api/core/v1"

	"podherd/runtime/internal/ocispec"
	"podherd/runtime/internal/task"
)

// HoldPIDs is the body of PID 1 in a pod that shares its process namespace. It
// reaps orphans until it gets SIGKILL; see [Config.HolderArgs].
func HoldPIDs() {
	signal.Ignore(syscall.SIGCHLD) // so the kernel reaps
	for signals := make(chan os.Signal, 1); ; <-signals {
		signal.Notify(signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM)
	}
}

// pauseContainer holds a pod's shared PID namespace, or the kernel of a sandboxed
// runtime. Other pods have none. Its name is one that no container can have.
func pauseContainer(pod *v1.Pod) Run { return Run{Pod: pod, Container: "PID-1"} }

func sharesPIDs(pod *v1.Pod) bool { return ocispec.IsTrue(pod.Spec.ShareProcessNamespace) }

// startPause runs this very program as the pod's PID 1. It is a container,
// with an empty root, because the pod's processes can reach into PID 1.
func (r *Runtime) startPause(ctx context.Context, pod *v1.Pod) error {
	run, s := pauseContainer(pod), r.sandbox(pod)
	binds, err := programBinds()
	if err != nil {
		return err
	}
	spec, err := ocispec.Build(ocispec.Input{
		Pod: pod, Container: &v1.Container{Command: append([]string{binds[0].Destination}, r.cfg.HolderArgs...)}, Binds: binds, Masked: r.masked,
		Namespaces:  append(s.Pinned(), specs.LinuxNamespace{Type: specs.PIDNamespace}),
		CgroupsPath: r.cgroups.ContainerPath(string(pod.UID), run.id(), false), CgroupV2: r.cgroups.V2,
	})
	if err != nil {
		return err
	}
	spec.Root.Readonly, spec.Process.NoNewPrivileges, spec.Process.Capabilities = true, true, &specs.LinuxCapabilities{}
	spec.Process.OOMScoreAdj = new(max(-998, r.privileges.minOOMScore))
	if _, err := r.tasks.Start(ctx, task.Request{
		ID: run.id(), OutputConnected: func(context.Context) {},
		BuildSpec: func(context.Context) (task.ContainerSpec, error) {
			handler, err := r.adaptToHandler(spec, run)
			return task.ContainerSpec{OCI: spec, Labels: r.labels(run, "", int(syscall.SIGKILL)), Handler: handler}, err
		},
	}); err != nil {
		return fmt.Errorf("start the pod's PID 1: %w", err)
	}
	pid, err := r.tasks.PID(ctx, run.id())
	if err != nil {
		return err
	}
	return s.PinPIDs(pid)
}

// programBinds returns the program and, unless it is static, its libraries.
func programBinds() ([]ocispec.Bind, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	binds := []ocispec.Bind{{Source: program, Destination: "/pause", ReadOnly: true}}
	if mapped, _ := os.ReadFile("/proc/self/maps"); bytes.Contains(mapped, []byte(".so")) {
		for _, dir := range []string{"/lib", "/lib64", "/usr/lib", "/usr/lib64"} {
			binds = append(binds, ocispec.Bind{Source: dir, Destination: dir, ReadOnly: true})
		}
	}
	return slices.DeleteFunc(binds, func(b ocispec.Bind) bool {
		_, err := os.Stat(b.Source)
		return err != nil && b.Source != program
	}), nil
}
