package runtime

import (
	"context"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/core/snapshots"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/internal/sorting"
	"podherd/runtime/internal/daemon"
)

// Pods lists the pods of which anything is on the machine. They have only a
// UID and, if a container or a log of theirs remains, a namespace and name.
func (r *Runtime) Pods(ctx context.Context) ([]*v1.Pod, error) {
	records, err := r.listContainers(ctx, "")
	if err != nil {
		return nil, err
	}
	found := map[types.UID]*v1.Pod{}
	add := func(uid, namespace, name string) {
		found[types.UID(uid)] = &v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: types.UID(uid), Namespace: namespace, Name: name}}
	}
	for _, dir := range []string{r.sandboxes(), r.podData(), r.mountDir()} {
		entries, _ := os.ReadDir(dir) // missing until the first pod
		for _, entry := range entries {
			add(entry.Name(), "", "")
		}
	}
	// A snapshot can outlast the rest of its pod, if a reboot came while its removal was postponed.
	// After a failure here, the next agent finds it.
	_ = r.eachSnapshot(ctx, daemon.OwnerLabel, r.conn.Owner, func(_ snapshots.Snapshotter, found snapshots.Info) error {
		add(found.Labels[labelUID], "", "")
		return nil
	})
	for _, record := range records {
		add(record.Labels[labelUID], record.Labels[labelNamespace], record.Labels[labelPod])
	}
	maps.DeleteFunc(found, func(uid types.UID, _ *v1.Pod) bool {
		_, debugging := r.debugPods.Load(uid)
		return uid == "" || debugging
	})
	for uid, pod := range found {
		if pod.Name == "" {
			pod.Namespace, pod.Name = r.logs.PodName(string(uid))
		}
	}
	return slices.Collect(maps.Values(found)), nil
}

// Purge removes one of [Runtime.Pods] whose spec is lost. Its containers are
// signalled newest first, within one grace period, and get no hooks.
// If ctx ends it returns at once, and a delete that is under way goes on.
func (r *Runtime) Purge(ctx context.Context, pod *v1.Pod) error {
	if err := checkUID(pod); err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() { done <- r.purge(ctx, pod) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (r *Runtime) purge(ctx context.Context, pod *v1.Pod) error {
	if err := r.tasks.StopEarly(ctx, string(pod.UID)); err != nil { // a process that waits for its turn may ignore the signal
		return err
	}
	records, err := r.listContainers(ctx, pod.UID)
	if err != nil {
		return err
	}
	r.stopWithoutHooks(ctx, pod, records)
	if err := r.RemoveSandbox(ctx, pod); err != nil {
		return err
	}
	if err := r.RemovePod(pod); err != nil || pod.Name == "" {
		return err
	}
	return r.RemoveLogs(pod)
}

// stopWithoutHooks signals containers that no lifecycle stops, newest first, and waits for them within one grace period.
func (r *Runtime) stopWithoutHooks(ctx context.Context, pod *v1.Pod, records []containers.Container) {
	sorting.Sort(records, func(a, b containers.Container) int { return b.CreatedAt.Compare(a.CreatedAt) })
	r.SetInGracePeriod(pod, true)
	defer r.SetInGracePeriod(pod, false)
	began := time.Now()
	for _, record := range records {
		if record.ID == pauseContainer(pod).id() {
			continue
		}
		if sent, _ := r.signal(ctx, pod, record.ID, stopSignalOf(record.Labels)); sent.Signal == "" {
			continue
		}
		const minSignalGap = 2 * time.Second
		seconds, _ := strconv.ParseInt(record.Labels[labelGrace], 10, 64)
		if pod.DeletionGracePeriodSeconds != nil {
			seconds = min(seconds, *pod.DeletionGracePeriodSeconds)
		}
		grace := time.Duration(min(seconds, math.MaxInt32)) * time.Second
		waiting, cancel := context.WithTimeout(ctx, max(grace-time.Since(began), minSignalGap))
		_, _ = r.tasks.Wait(waiting, record.ID) // RemoveSandbox kills what is left
		cancel()
	}
}
