package claims

import (
	"cmp"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/catalog"
	"podherd/internal/apitypes"
)

// List returns every claim that is wanted or has data, by namespace and name.
func (b *Binder) List() []apitypes.Claim {
	b.mu.Lock()
	known, users := b.known(), b.users()
	entries := make([]apitypes.Claim, len(known))
	var checks sync.WaitGroup
	for i, k := range known {
		entries[i] = b.entry(k, users)
		if r, bound := b.records[k]; bound && mustExist(b.volumeOf(r), r) {
			mode := modeOf(b.volumeOf(r).Spec.VolumeMode)
			checks.Go(func() { checkLocation(&entries[i], r, mode) })
		}
	}
	b.mu.Unlock()
	checks.Wait()
	return entries
}

func (b *Binder) entry(k key, users map[key][]string) apitypes.Claim {
	r, bound := b.records[k]
	useError, wanted := (*b.useErrors.Load())[k]
	e := apitypes.Claim{Namespace: k.Namespace, Name: k.Name, Status: string(b.phase(k)), Volume: r.Volume, Pods: users[k]}
	if useError != nil {
		e.Message = useError.Error()
	}
	if !wanted {
		e.Status = string(v1.VolumeReleased)
	}
	if !bound {
		return e
	}
	switch volume := b.volumeOf(r); {
	case volume == nil:
		e.Location = r.Used
	case volume.Spec.NFS != nil:
		e.Location = volume.Spec.NFS.Server + ":" + volume.Spec.NFS.Path
	case volume.Spec.HostPath != nil:
		e.Location = volume.Spec.HostPath.Path
	default:
		e.Location = volume.Spec.Local.Path
	}
	return e
}

// users names the pods that refer to each claim, wanted or terminating.
func (b *Binder) users() map[key][]string {
	users := map[key][]string{}
	for _, pod := range slices.Concat(b.wanted.Pods, b.cfg.Pods()) {
		for _, k := range claimsOf(pod) {
			if !slices.Contains(users[k], pod.Name) {
				users[k] = append(users[k], pod.Name)
			}
		}
	}
	return users
}

func (b *Binder) phase(k key) v1.PersistentVolumeClaimPhase {
	if _, bound := b.records[k]; !bound {
		return v1.ClaimPending
	} else if b.useError(k) != nil {
		return v1.ClaimLost
	}
	return v1.ClaimBound
}

func (r record) volumeName() string {
	if r.Volume == "" {
		return "pvc-" + string(r.UID)
	}
	return r.Volume
}

// volumeOf returns nil if the volume has gone. It gives a folder the form of a local volume.
func (b *Binder) volumeOf(r record) *v1.PersistentVolume {
	if r.Volume != "" {
		if i := slices.IndexFunc(b.wanted.Volumes, func(v *v1.PersistentVolume) bool { return v.Name == r.Volume }); i >= 0 {
			return b.wanted.Volumes[i]
		}
		return nil
	}
	volume := &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: r.volumeName()}}
	catalog.Identify(volume, r.Bound)
	volume.Spec.Local = &v1.LocalVolumeSource{Path: b.folder(r.key())}
	if claim := b.claims[r.key()]; claim != nil {
		volume.Spec.AccessModes, volume.Spec.Capacity = claim.Spec.AccessModes, claim.Spec.Resources.Requests
		if class := claim.Spec.StorageClassName; class != nil {
			volume.Spec.StorageClassName = *class
		}
	}
	return volume
}

func (b *Binder) publish() {
	var claims []*v1.PersistentVolumeClaim
	for _, written := range b.wanted.Claims {
		claims = append(claims, b.servedClaim(written))
	}

	var volumes []*v1.PersistentVolume
	bound := map[string]record{}
	for _, r := range b.records {
		if bound[r.Volume] = r; r.Volume == "" {
			volumes = append(volumes, b.servedVolume(b.volumeOf(r), r))
		}
	}
	for _, written := range b.wanted.Volumes {
		volumes = append(volumes, b.servedVolume(written, bound[written.Name]))
	}
	b.cfg.Publish(claims, volumes)
}

func (b *Binder) servedClaim(written *v1.PersistentVolumeClaim) *v1.PersistentVolumeClaim {
	r, bound := b.records[desired.NameOf(written)]
	claim := &v1.PersistentVolumeClaim{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeClaim"}, ObjectMeta: desired.ServedMeta(written.ObjectMeta), Spec: written.Spec,
	}
	claim.Spec.VolumeMode, claim.Status.Phase = new(modeOf(written.Spec.VolumeMode)), b.phase(desired.NameOf(written))
	if bound { // it is the same claim for as long as it has the same data, even if it has left the manifests meanwhile
		claim.UID, claim.CreationTimestamp = r.UID, metav1.NewTime(cmp.Or(r.Created, r.Bound))
		claim.Spec.VolumeName = r.volumeName()
		if volume := b.volumeOf(r); volume != nil {
			claim.Status.AccessModes, claim.Status.Capacity = volume.Spec.AccessModes, volume.Spec.Capacity
		}
	}
	return claim
}

// servedVolume takes the zero record for a volume that is free.
func (b *Binder) servedVolume(written *v1.PersistentVolume, r record) *v1.PersistentVolume {
	volume := &v1.PersistentVolume{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolume"}, ObjectMeta: desired.ServedMeta(written.ObjectMeta), Spec: written.Spec,
	}
	volume.Spec.VolumeMode, volume.Spec.PersistentVolumeReclaimPolicy = new(modeOf(written.Spec.VolumeMode)), v1.PersistentVolumeReclaimRetain
	if volume.Status.Phase = v1.VolumeAvailable; r.Name == "" {
		return volume
	}
	if r.Created.IsZero() {
		volume.CreationTimestamp = metav1.NewTime(r.Bound)
	}
	volume.Spec.ClaimRef = &v1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: r.Namespace, Name: r.Name}
	if volume.Status.Phase = v1.VolumeBound; b.claims[r.key()] == nil {
		volume.Status.Phase = v1.VolumeReleased
	}
	return volume
}
