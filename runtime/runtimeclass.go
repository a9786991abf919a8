package runtime

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/opencontainers/runtime-spec/specs-go"
	v1 "k8s.io/api/core/v1"

	"podherd/runtime/internal/task"
)

// findHandler looks for the runtime that a RuntimeClass calls name. The name
// alone could be that of any program, so it counts only for a known runtime.
func findHandler(name string) (task.Handler, error) {
	if name == "runc" {
		return task.Handler{}, nil
	}
	for _, version := range []string{"v2", "v1"} {
		if _, err := exec.LookPath("containerd-shim-" + name + "-" + version); err == nil {
			return task.Handler{Shim: "io.containerd." + name + "." + version}, nil
		}
	}
	program := name + "-container-runtime"
	if name == "crun" || name == "youki" {
		program = name
	}
	path, err := exec.LookPath(program)
	if err != nil {
		return task.Handler{}, fmt.Errorf("handler %q is not installed: the agent's PATH has none of containerd-shim-%[1]s-v2, containerd-shim-%[1]s-v1 and %s", name, program)
	}
	return task.Handler{Program: path}, nil
}

func (r *Runtime) handlerPath(pod *v1.Pod) string {
	return filepath.Join(r.sandbox(pod).Dir, "handler")
}

// chooseHandler records the runtime of a new sandbox, so that its containers restart whatever becomes of the class.
func (r *Runtime) chooseHandler(pod *v1.Pod) error {
	class := pod.Spec.RuntimeClassName
	if class == nil {
		return nil
	}
	objects := r.objectsOf(pod)
	missing := fmt.Errorf("RuntimeClass %q is in no manifest", *class)
	if objects.Known != nil {
		missing = cmp.Or(objects.Known("RuntimeClass", *class), fmt.Errorf("RuntimeClass %q not found", *class))
	}
	var name string
	if objects.RuntimeHandler != nil {
		name = objects.RuntimeHandler(*class)
	}
	if name == "" {
		return missing
	}
	handler, err := findHandler(name)
	if err != nil {
		return fmt.Errorf("RuntimeClass %q: %w", *class, err)
	}
	data, err := json.Marshal(handler)
	if err != nil {
		return err
	}
	return writeFile(r.handlerPath(pod), string(data), 0o600)
}

// handler returns what chooseHandler recorded. Under runc's shim each container
// may have its own program, so the node's default needs no record.
func (r *Runtime) handler(pod *v1.Pod) (handler task.Handler, err error) {
	if pod.Spec.RuntimeClassName == nil {
		return task.Handler{Program: r.cfg.OCIRuntime}, nil
	}
	data, err := os.ReadFile(r.handlerPath(pod))
	if err == nil {
		err = json.Unmarshal(data, &handler)
	}
	if err != nil {
		return handler, fmt.Errorf("read the pod's runtime handler: %w", err)
	}
	return handler, nil
}

// needsPause is also true under another shim than runc's: gVisor and Kata
// make the pod's kernel with its first container, and end it with that one.
func (r *Runtime) needsPause(pod *v1.Pod) bool {
	handler, _ := r.handler(pod) // a failure shows at the first start
	return sharesPIDs(pod) || handler.Shim != ""
}

// adaptToHandler adapts a run's spec to its pod's runtime, and returns that.
func (r *Runtime) adaptToHandler(spec *specs.Spec, run Run) (task.Handler, error) {
	handler, err := r.handler(run.Pod)
	if handler.Shim == "" {
		return handler, err
	}
	// Such shims learn from CRI's annotations which containers belong together.
	role, first := "container", pauseContainer(run.Pod).id()
	if run.id() == first {
		role = "sandbox"
	}
	spec.Annotations["io.kubernetes.cri.container-type"], spec.Annotations["io.kubernetes.cri.sandbox-id"] = role, first
	spec.Linux.CgroupsPath = r.cgroups.PlainPath(string(run.Pod.UID), run.id())
	return handler, nil
}
