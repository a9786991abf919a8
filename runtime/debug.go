package runtime

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"syscall"

	"github.com/google/uuid"
	"github.com/opencontainers/runtime-spec/specs-go"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/lifecycle/podspec"
	"podherd/runtime/internal/sandbox"
	"podherd/runtime/internal/task"
)

const debugContainer = "debug"

// Visit asks for a command to run beside a pod, from an image of its own.
type Visit struct {
	Pod *v1.Pod
	// Container is the one whose mounts are copied. The pod's other volumes are under /volumes.
	Container string
	Image     string
	Args      []string
	Report    Report
}

// Debug runs the command to its end, or until ctx ends, and removes all that it
// made. It may overlap any other call: the command runs in a debug pod, with a
// shim and a cgroup of its own. The debug pod joins the target's network if there is
// one, and otherwise gets its own. After a crash it is one of [Runtime.Pods].
func (r *Runtime) Debug(ctx context.Context, req Visit, streams Streams) (int, error) {
	if err := (Run{Pod: req.Pod, Container: req.Container}).check(reasonConfigError); err != nil {
		return 0, err
	}
	return r.sessions.run(ctx, func(ctx context.Context, ended func(int, error)) {
		// A pod shows as finished a moment before its sandbox goes.
		phase := req.Pod.Status.Phase
		hasSandbox := phase != v1.PodSucceeded && phase != v1.PodFailed && r.SandboxAlive(req.Pod)
		debug := r.debugPod(req, hasSandbox)
		r.debugPods.Store(debug.UID, req.Pod)
		defer r.debugPods.Delete(debug.UID)
		code, err := r.runDebugPod(ctx, req, debug, hasSandbox, streams)
		cleanupErr := r.RemoveSandbox(r.sessions.cleanup, debug)
		if cleanupErr == nil {
			cleanupErr = r.RemovePod(debug)
		}
		if cleanupErr != nil {
			r.cfg.Logger.Warn("cannot remove a debug container; the next start of the agent will", "pod", req.Pod.Namespace+"/"+req.Pod.Name, "reason", cleanupErr)
		}
		ended(code, errors.Join(err, cleanupErr))
	})
}

func (r *Runtime) debugPod(req Visit, hasSandbox bool) *v1.Pod {
	pod := req.Pod
	volumes, mounts := r.volumes(pod).ForDebugPod(podspec.Container(&pod.Spec, req.Container), hasSandbox)
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: pod.Name + "-debug", UID: types.UID(uuid.NewString()), Labels: pod.Labels, Annotations: pod.Annotations,
		},
		Spec: v1.PodSpec{
			HostNetwork: hasSandbox || pod.Spec.HostNetwork, // that is, make none
			DNSPolicy:   pod.Spec.DNSPolicy, DNSConfig: pod.Spec.DNSConfig, HostAliases: pod.Spec.HostAliases,
			NodeName: pod.Spec.NodeName, ImagePullSecrets: pod.Spec.ImagePullSecrets, Volumes: volumes,
			SecurityContext: &v1.PodSecurityContext{}, TerminationGracePeriodSeconds: new(int64(0)),
			Containers: []v1.Container{{
				Name: debugContainer, Image: req.Image, ImagePullPolicy: v1.PullIfNotPresent, Command: req.Args,
				VolumeMounts: mounts, TerminationMessagePath: v1.TerminationMessagePathDefault,
			}},
		},
	}
}

func (r *Runtime) runDebugPod(ctx context.Context, req Visit, debug *v1.Pod, hasSandbox bool, streams Streams) (int, error) {
	run := Run{Pod: debug, Container: debugContainer}
	if err := r.EnsureImage(ctx, run, req.Report); err != nil {
		return 0, err
	}
	if _, err := r.CreateSandbox(ctx, debug, req.Report); err != nil {
		return 0, err
	}
	image, err := r.imageOf(ctx, run)
	if err != nil {
		return 0, err
	}
	spec, err := r.buildSpecWithoutLog(ctx, run, image)
	if err != nil {
		return 0, err
	}
	spec.MayShare = nil
	spec.OCI.Process.Args = req.Args // with no $(NAME) expanded
	spec.Labels[labelSignal] = strconv.Itoa(int(syscall.SIGKILL))
	if hasSandbox {
		defer r.sandbox(req.Pod).Release(run.id())
		if err := r.sandbox(req.Pod).MountOnNode(run.id()); err != nil {
			return 0, err
		}
		r.joinNetwork(spec.OCI, debug, req.Pod)
	}
	return r.tasks.RunAttached(ctx, run.id(), spec, task.Streams(streams))
}

// joinNetwork gives a debug pod the target's network and host name, and a read-only view of the files that go with them.
func (r *Runtime) joinNetwork(spec *specs.Spec, debug, pod *v1.Pod) {
	for _, ns := range r.sandbox(pod).Pinned() {
		if ns.Type != specs.IPCNamespace {
			spec.Linux.Namespaces = append(spec.Linux.Namespaces, ns)
		}
	}
	if i := slices.Index(spec.Process.Env, "HOSTNAME="+sandbox.Hostname(debug, r.domain())); i >= 0 {
		spec.Process.Env[i] = "HOSTNAME=" + sandbox.Hostname(pod, r.domain())
	}
	for i, mount := range spec.Mounts {
		for _, name := range []string{"hostname", "hosts", "resolv.conf"} {
			if mount.Source == r.dataPath(debug.UID, "etc", name) {
				spec.Mounts[i].Source, spec.Mounts[i].Options = r.dataPath(pod.UID, "etc", name), []string{"rbind", "rprivate", "ro"}
			}
		}
	}
}

// targetOf returns the target of a debug pod, whose claims and events it shares. Any other pod is its own.
func (r *Runtime) targetOf(pod *v1.Pod) *v1.Pod {
	if target, ok := r.debugPods.Load(pod.UID); ok {
		return target.(*v1.Pod)
	}
	return pod
}
