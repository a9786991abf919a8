package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/containerd/containerd/v2/core/containers"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/lifecycle/podspec"
	"podherd/runtime/internal/network"
	"podherd/runtime/internal/ocispec"
	"podherd/runtime/internal/sandbox"
	"podherd/runtime/internal/startqueue"
	"podherd/runtime/internal/volumes"
)

// Addresses are those of a pod and of its node.
type Addresses struct {
	PodIP, HostIP string
	// These are of the other family, if there are any.
	SecondPodIP, SecondHostIP string
}

func (r *Runtime) sandboxes() string { return filepath.Join(r.cfg.RunDir, "sandboxes") }
func (r *Runtime) podData() string   { return filepath.Join(r.cfg.StateDir, "poddata") }

func (r *Runtime) sandbox(pod *v1.Pod) sandbox.Sandbox {
	return sandbox.Sandbox{Dir: filepath.Join(r.sandboxes(), string(pod.UID)), Spec: &pod.Spec, Store: r.sandboxStore}
}

// dataPath is a place on disk that lasts as long as the pod.
func (r *Runtime) dataPath(uid types.UID, names ...string) string {
	return filepath.Join(r.podData(), string(uid), filepath.Join(names...))
}

// checkUID refuses a UID whose folders would not be the pod's own. An empty one would name those of all pods.
func checkUID(pod *v1.Pod) error {
	if uid := string(pod.UID); uid == "." || uid != filepath.Base(uid) || !filepath.IsLocal(uid) {
		return fmt.Errorf("invalid pod UID %q", uid)
	}
	return nil
}

// CreateSandbox makes what a pod's containers share: volumes, namespaces,
// network and cgroup. Its failures are of type *[Error].
func (r *Runtime) CreateSandbox(ctx context.Context, pod *v1.Pod, report Report) (Addresses, error) {
	if err := checkUID(pod); err != nil {
		return Addresses{}, &Error{"FailedCreatePodSandBox", err}
	}
	if err := r.canAttach(); err != nil && !pod.Spec.HostNetwork { // a pod in the node's network is how the add-on is installed
		return Addresses{}, &Error{"NetworkNotReady", fmt.Errorf("network is not ready: %w", err)}
	}
	r.makeRoom(false)
	if err := r.volumes(pod).SetUp(ctx); err != nil {
		return Addresses{}, &Error{"FailedMount", err}
	}
	leave, err := r.starts.Enter(ctx, startqueue.Sandboxes)
	if err != nil {
		return Addresses{}, &Error{"FailedCreatePodSandBox", err}
	}
	defer leave()
	r.makeRoom(false)                // others may have used it meanwhile
	ctx = context.WithoutCancel(ctx) // a plugin that is killed can leave what it cannot find again
	var rootfs sync.WaitGroup
	defer rootfs.Wait()
	rootfs.Go(func() { r.prepareNextRootfs(ctx, pod, "") })
	at, err := r.createSandbox(ctx, pod, report)
	if err != nil {
		return Addresses{}, &Error{"FailedCreatePodSandBox", fmt.Errorf("Failed to create pod sandbox: %w", err)} //nolint:staticcheck // Kubernetes' wording
	}
	r.createEarly(pod, "")
	return at, nil
}

func (r *Runtime) createSandbox(ctx context.Context, pod *v1.Pod, report Report) (at Addresses, err error) {
	if err := cmp.Or(r.tasks.StopEarly(ctx, string(pod.UID)), r.removeNamespaces(ctx, pod)); err != nil { // what an earlier try left
		return at, err
	}
	if err := r.sandbox(pod).Create(sandbox.Hostname(pod, r.domain())); err != nil {
		return at, err
	}
	if err := r.chooseHandler(pod); err != nil {
		return at, err
	}
	r.storeSandboxIfCrowded(pod)
	ips := r.HostIPs()
	if at.HostIP, at.SecondHostIP = firstAndSecond(ips); !pod.Spec.HostNetwork {
		if ips, err = r.connect(ctx, pod, report); err != nil {
			return at, err
		}
		if clash := r.network.SubnetConflict(); clash != nil {
			report(v1.EventTypeWarning, "SubnetClash", clash.Error())
		}
	}
	at.PodIP, at.SecondPodIP = firstAndSecond(ips)
	if err := r.writeEtcFiles(pod, ips, report); err != nil {
		return at, err
	}
	if err := r.cgroups.Create(ctx, string(pod.UID), podLimits(pod)); err != nil || !r.needsPause(pod) {
		return at, err
	}
	return at, r.startPause(ctx, pod)
}

func firstAndSecond(ips []string) (first, second string) {
	if len(ips) > 1 {
		second = ips[1]
	}
	return ips[0], second
}

func (r *Runtime) attachment(pod *v1.Pod) network.Pod {
	return network.Pod{UID: string(pod.UID), Namespace: pod.Namespace, Name: pod.Name, Netns: r.sandbox(pod).Network(), Ports: podspec.HostPorts(&pod.Spec)}
}

func (r *Runtime) writeEtcFiles(pod *v1.Pod, ips []string, report Report) error {
	write := func(name, text string) error {
		path := r.dataPath(pod.UID, "etc", name)
		return errors.Join(os.RemoveAll(path), writeFile(path, text, 0o644)) // a debug pod may hold a lease on the old one
	}
	return errors.Join(write("hostname", sandbox.Hostname(pod, r.domain())+"\n"), write("hosts", sandbox.Hosts(pod, r.domain(), ips)), r.writeResolver(pod, report))
}

// resetHosts undoes what containers wrote to /etc/hosts, or a script that adds a line at each start would pile them up.
func (r *Runtime) resetHosts(pod *v1.Pod) error {
	if pod.Status.PodIP == "" { // a debug pod, which starts once
		return nil
	}
	path, want := r.dataPath(pod.UID, "etc", "hosts"), sandbox.Hosts(pod, r.domain(), podspec.PodIPs(&pod.Status))
	if fileTail(path, int64(len(want))+1) == want { // others may be reading it
		return nil
	}
	if err := writeFile(path, want, 0o644); !errors.Is(err, syscall.EWOULDBLOCK) {
		return err
	}
	r.warn(pod, "HostsFileLeased", "A process holds a lease on /etc/hosts, so the file stays as it is")
	return nil
}

// writeFile gives the file its mode whatever the umask.
func writeFile(path, text string, mode os.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := volumes.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Chmod(mode), file.Close())
}

// SandboxAlive reports whether the pod's namespaces are still there.
func (r *Runtime) SandboxAlive(pod *v1.Pod) bool { return r.sandbox(pod).Alive() }

// RemoveSandbox undoes CreateSandbox, and kills whatever is left of the pod's
// containers. Data on disk stays.
func (r *Runtime) RemoveSandbox(ctx context.Context, pod *v1.Pod) error {
	if err := checkUID(pod); err != nil {
		return err
	}
	return r.removals.Do(ctx, string(pod.UID), func() error { return r.removeSandbox(ctx, pod) })
}

func (r *Runtime) removeSandbox(ctx context.Context, pod *v1.Pod) error {
	if err := r.tasks.StopEarly(ctx, string(pod.UID)); err != nil {
		return err
	}
	left, err := r.listContainers(ctx, pod.UID)
	if err != nil {
		return err
	}
	// A start that timed out may have launched its process since, and nobody has told that one to stop.
	r.stopWithoutHooks(ctx, pod, slices.DeleteFunc(slices.Clone(left), func(c containers.Container) bool { return !r.tasks.LaunchTimedOut(c.ID) }))
	leave, err := r.cleanups.Enter(ctx, startqueue.Sandboxes)
	if err != nil {
		return err
	}
	defer leave()
	for _, record := range left {
		if err := errors.Join(r.deleteContainer(ctx, pod, record.ID, true), r.logs.Remove(logOf(record))); err != nil {
			return err
		}
	}
	for _, c := range podspec.Containers(&pod.Spec) { // an agent may have died as it began to make one early
		err = errors.Join(err, r.logs.Remove(Run{Pod: pod, Container: c.Name}.log()))
	}
	if err := errors.Join(err, r.postpone(pod, r.removeVolumes(ctx, pod))); err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	r.forks.Forget(string(pod.UID))
	r.oomKills.Forget(string(pod.UID))
	return errors.Join(r.removeNamespaces(ctx, pod), r.tasks.KillShims(ctx, string(pod.UID)), r.cgroups.Remove(ctx, string(pod.UID)))
}

// removeNamespaces keeps the sandbox's folder until the address is released: it is the record that there may be one.
func (r *Runtime) removeNamespaces(ctx context.Context, pod *v1.Pod) error {
	s := r.sandbox(pod)
	// A user's plugins may keep their leases on disk, across the reboot that took the folder.
	if _, err := os.Lstat(r.dataPath(pod.UID, "etc")); !s.Exists() && (r.cfg.CNIConfDir == "" || err != nil) {
		return nil
	}
	if r.needsPause(pod) {
		if err := r.deleteContainer(ctx, pod, pauseContainer(pod).id(), true); err != nil {
			return err
		}
	}
	if !pod.Spec.HostNetwork {
		if err := r.disconnect(ctx, pod); err != nil {
			return fmt.Errorf("release the pod's address: %w", err)
		}
	}
	return s.Remove()
}

// RemovePod deletes the data of a pod that has no sandbox. Its logs stay, if only their end on a full disk.
func (r *Runtime) RemovePod(pod *v1.Pod) error {
	if err := checkUID(pod); err != nil {
		return err
	}
	err := errors.Join(r.volumes(pod).TearDown(), volumes.RemoveTree(r.dataPath(pod.UID)))
	r.shortenLogsIfFull(pod)
	return errors.Join(err, r.deletePostponed(pod))
}

func (r *Runtime) sandboxBinds(run Run) []ocispec.Bind {
	binds := []ocispec.Bind{{Source: r.sandbox(run.Pod).Shm(), Destination: "/dev/shm"}}
	readOnly := ocispec.IsTrue(ocispec.Effective(run.Pod, run.container()).ReadOnlyRootFilesystem)
	for _, name := range []string{"hostname", "hosts", "resolv.conf"} {
		binds = append(binds, ocispec.Bind{Source: r.dataPath(run.Pod.UID, "etc", name), Destination: "/etc/" + name, ReadOnly: readOnly && name != "hosts"})
	}
	return binds
}
