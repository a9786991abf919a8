package claims

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
	"podherd/runtime"
)

// Use says where a claim's data is, for a pod that is about to mount it.
func (b *Binder) Use(pod *v1.Pod, name string) (claimed runtime.ClaimedVolume, err error) {
	k := key{Namespace: pod.Namespace, Name: name}
	defer b.lockFiles(k)()
	r, volume, err := b.acquire(pod, k)
	if err == nil {
		r, err = b.followMount(r, folderOf(&v1.PersistentVolume{Spec: volume}, r))
	}
	if err != nil {
		return claimed, err
	}
	switch claimed.Volume, claimed.Provided = volume, r.Volume == ""; {
	case volume.HostPath == nil || volume.HostPath.Path == r.Used:
	case r.Used != "": // the claim has data, so an edited path must lead to it and is never created
		err = b.markUsed(r, volume.HostPath.Path)
	default:
		claimed.FirstUse = func() error {
			defer b.lockFiles(k)()
			return b.markUsed(r, volume.HostPath.Path)
		}
	}
	return claimed, err
}

func (b *Binder) lockFiles(k key) (unlock func()) {
	b.files.Lock(k.String())
	return func() { _ = b.files.Unlock(k.String()) } // fails only if it is not locked
}

func (b *Binder) acquire(pod *v1.Pod, k key) (r record, volume v1.PersistentVolumeSpec, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.useError(k); err != nil {
		return r, volume, err
	}
	if holder := b.otherHolder(pod, k); holder != nil {
		return r, volume, fmt.Errorf("persistentvolumeclaim %q is ReadWriteOncePod, and pod %s is using it", k.Name, holder.Name)
	}
	b.holders[k] = pod.UID
	return b.records[k], b.volumeOf(b.records[k]).Spec, nil
}

func (b *Binder) markUsed(r record, path string) error {
	r.Used = path
	if err := b.save(r); err != nil {
		return err
	}
	b.change(func() { b.records[r.key()] = r })
	return nil
}

// otherHolder returns the pod that has a claim to itself. After a restart of the agent only its status tells.
func (b *Binder) otherHolder(pod *v1.Pod, k key) *v1.Pod {
	if !slices.Contains(b.claims[k].Spec.AccessModes, v1.ReadWriteOncePod) {
		return nil
	}
	holder, known := b.holders[k]
	for _, other := range b.cfg.Pods() {
		if other.UID != pod.UID && !desired.Finished(other) && slices.Contains(claimsOf(other), k) && (holder == other.UID || !known && other.Status.PodIP != "") {
			return other
		}
	}
	return nil
}
