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

// Debug runs a visit to its end, or until ctx ends, and removes all that it
// made. It may overlap any other call: the command runs in a guest pod, with a
// shim and a cgroup of its own. The guest joins the pod's network if there is
// one, and otherwise gets its own. After a crash it is one of [Runtime.Pods].
func (r *Runtime) Debug(ctx context.Context, visit Visit, streams Streams) (int, error) {
	return r.sessions.run(ctx, func(ctx context.Context, ended func(int, error)) {
		// A pod shows as finished a moment before its sandbox goes.
		phase := visit.Pod.Status.Phase
		live := phase != v1.PodSucceeded && phase != v1.PodFailed && r.SandboxAlive(visit.Pod)
		guest := r.guest(visit, live)
		r.guests.Store(guest.UID, visit.Pod)
		defer r.guests.Delete(guest.UID)
		code, err := r.host(ctx, visit, guest, live, streams)
		left := r.RemoveSandbox(r.sessions.clearing, guest)
		if left == nil {
			left = r.RemovePod(guest)
		}
		if left != nil {
			r.cfg.Logger.Warn("cannot remove a debug container; the next start of the agent will", "pod", visit.Pod.Namespace+"/"+visit.Pod.Name, "reason", left)
		}
		ended(code, errors.Join(err, left))
	})
}

func (r *Runtime) guest(visit Visit, live bool) *v1.Pod {
	pod := visit.Pod
	volumes, mounts := r.volumes(pod).Lend(podspec.Container(&pod.Spec, visit.Container), live)
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: pod.Name + "-debug", UID: types.UID(uuid.NewString()), Labels: pod.Labels, Annotations: pod.Annotations,
		},
		Spec: v1.PodSpec{
			HostNetwork: live || pod.Spec.HostNetwork, // that is, make none
			DNSPolicy:   pod.Spec.DNSPolicy, DNSConfig: pod.Spec.DNSConfig, HostAliases: pod.Spec.HostAliases,
			NodeName: pod.Spec.NodeName, ImagePullSecrets: pod.Spec.ImagePullSecrets, Volumes: volumes,
			SecurityContext: &v1.PodSecurityContext{}, TerminationGracePeriodSeconds: new(int64(0)),
			Containers: []v1.Container{{
				Name: debugContainer, Image: visit.Image, ImagePullPolicy: v1.PullIfNotPresent, Command: visit.Args,
				VolumeMounts: mounts, TerminationMessagePath: v1.TerminationMessagePathDefault,
			}},
		},
	}
}

func (r *Runtime) host(ctx context.Context, visit Visit, guest *v1.Pod, live bool, streams Streams) (int, error) {
	run := Run{Pod: guest, Container: debugContainer}
	if err := r.EnsureImage(ctx, run, visit.Report); err != nil {
		return 0, err
	}
	if _, err := r.CreateSandbox(ctx, guest, visit.Report); err != nil {
		return 0, err
	}
	blueprint, err := r.drawWithoutLog(ctx, run)
	if err != nil {
		return 0, err
	}
	blueprint.Spec.Process.Args = visit.Args // with no $(NAME) expanded
	blueprint.Labels[labelSignal] = strconv.Itoa(int(syscall.SIGKILL))
	if live {
		r.joinNetwork(blueprint.Spec, guest, visit.Pod)
	}
	return r.tasks.Attend(ctx, run.id(), blueprint, task.Streams(streams))
}

// joinNetwork gives a guest the pod's network and host name, and a read-only view of the files that go with them.
func (r *Runtime) joinNetwork(spec *specs.Spec, guest, pod *v1.Pod) {
	for _, ns := range r.sandbox(pod).Pinned() {
		if ns.Type != specs.IPCNamespace {
			spec.Linux.Namespaces = append(spec.Linux.Namespaces, ns)
		}
	}
	if i := slices.Index(spec.Process.Env, "HOSTNAME="+sandbox.Hostname(guest)); i >= 0 {
		spec.Process.Env[i] = "HOSTNAME=" + sandbox.Hostname(pod)
	}
	for i, mount := range spec.Mounts {
		for _, name := range []string{"hostname", "hosts", "resolv.conf"} {
			if mount.Source == r.dataPath(guest.UID, "etc", name) {
				spec.Mounts[i].Source, spec.Mounts[i].Options = r.dataPath(pod.UID, "etc", name), []string{"rbind", "rprivate", "ro"}
			}
		}
	}
}

// claimant is the pod in whose name a pod uses its claims: a guest is no rival of the pod that it visits.
func (r *Runtime) claimant(pod *v1.Pod) *v1.Pod {
	if visited, ok := r.guests.Load(pod.UID); ok {
		return visited.(*v1.Pod)
	}
	return pod
}
