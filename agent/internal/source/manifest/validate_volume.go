package manifest

import (
	"maps"
	"path"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"podherd/internal/lazy"
)

// validateVolumes returns the declared names, each with its field.
func validateVolumes(r *report, list string, volumes []v1.Volume) map[string]string {
	names, last := map[string]string{}, map[string]int{}
	for i, volume := range volumes {
		at := item(list, i)
		if j, seen := last[volume.Name]; seen && repeatsVolume(volume, volumes[j]) {
			r.note(at, "has no effect: it repeats %s, which Kubernetes would refuse", item(list, j))
			continue
		}
		last[volume.Name] = i
		r.looseName(at+".name", volume.Name, volumeName)
		r.unique(names, at+".name", volume.Name)
		exactlyOne(r, at, &volume.VolumeSource)
		validateStorage(r, at, &volume.VolumeSource)
		validateFiles(r, at, &volume.VolumeSource)
	}
	return names
}

func validateStorage(r *report, at string, source *v1.VolumeSource) {
	if s := source.EmptyDir; s != nil {
		if !strings.HasPrefix(string(s.Medium), string(v1.StorageMediumHugePages)) {
			oneOf(r, at+".emptyDir.medium", &s.Medium, "", "Memory")
		} else if size, sized := strings.CutPrefix(string(s.Medium), "HugePages"); size != "" && sized && !pageSize().MatchString(size) {
			r.fail(at+".emptyDir.medium", "must be HugePages, or name a page size as in HugePages-2Mi")
		}
		if s.Mode != nil && (*s.Mode < 0 || *s.Mode > 0o1777) {
			r.fail(at+".emptyDir.mode", "must be from 0 to 01777, not %d; an octal mode needs its leading 0", *s.Mode)
		}
		if s.SizeLimit != nil && s.SizeLimit.Sign() < 0 {
			r.fail(at+".emptyDir.sizeLimit", "cannot be negative")
		}
	}
	if s := source.HostPath; s != nil {
		validateHostPath(r, at+".hostPath", s)
	}
	if s := source.NFS; s != nil {
		validateNFS(r, at+".nfs", s)
	}
	if s := source.Image; s != nil {
		validateImage(r, at+".image.reference", s.Reference)
		oneOf(r, at+".image.pullPolicy", &s.PullPolicy, "Always", "IfNotPresent", "Never")
	}
	if s := source.Ephemeral; s != nil && s.VolumeClaimTemplate == nil {
		r.fail(at+".ephemeral.volumeClaimTemplate", "is required")
	} else if s != nil {
		validateClaimSpec(r, at+".ephemeral.volumeClaimTemplate.spec", &s.VolumeClaimTemplate.Spec)
		if isBlock(s.VolumeClaimTemplate.Spec.VolumeMode) {
			r.fail(at+".ephemeral.volumeClaimTemplate.spec.volumeMode", "%s", needsDriver.reason)
		}
	}
	if s := source.PersistentVolumeClaim; s != nil {
		r.name(at+".persistentVolumeClaim.claimName", s.ClaimName, dnsSubdomain)
	}
}

var (
	pageSize   = lazy.Regexp(`^-[1-9]\d{0,9}([KMG]i)?$`)
	serverName = lazy.Regexp(`^([\w:][\w.:-]*|\[[[:xdigit:]:.]+\])$`)
)

func validateHostPath(r *report, at string, source *v1.HostPathVolumeSource) {
	validateAbsolute(r, at+".path", source.Path)
	oneOf(r, at+".type", source.Type, "", "DirectoryOrCreate", "Directory", "FileOrCreate", "File", "Socket", "CharDevice", "BlockDevice")
}

func validateNFS(r *report, at string, source *v1.NFSVolumeSource) {
	if r.require(at+".server", source.Server) && !serverName().MatchString(source.Server) {
		r.fail(at+".server", "%q is not a host name or an IP address", source.Server)
	}
	validateAbsolute(r, at+".path", source.Path)
}

// validateFiles checks the volumes whose files come from other objects.
func validateFiles(r *report, at string, source *v1.VolumeSource) {
	if s := source.ConfigMap; s != nil {
		r.name(at+".configMap.name", s.Name, dnsSubdomain)
		validateFileDefaults(r, at+".configMap", s.DefaultMode, s.DefaultUser)
		validateKeys(r, at+".configMap.items", s.Items, map[string]string{})
	}
	if s := source.Secret; s != nil {
		r.name(at+".secret.secretName", s.SecretName, dnsSubdomain)
		validateFileDefaults(r, at+".secret", s.DefaultMode, s.DefaultUser)
		validateKeys(r, at+".secret.items", s.Items, map[string]string{})
	}
	if s := source.DownwardAPI; s != nil {
		validateFileDefaults(r, at+".downwardAPI", s.DefaultMode, s.DefaultUser)
		validateDownward(r, at+".downwardAPI.items", s.Items, map[string]string{})
	}
	if source.Projected == nil {
		return
	}
	validateFileDefaults(r, at+".projected", source.Projected.DefaultMode, source.Projected.DefaultUser)
	paths := map[string]string{}
	for i, part := range source.Projected.Sources {
		at := item(at+".projected.sources", i)
		exactlyOne(r, at, &part)
		if s := part.ConfigMap; s != nil {
			r.name(at+".configMap.name", s.Name, dnsSubdomain)
			validateKeys(r, at+".configMap.items", s.Items, paths)
		}
		if s := part.Secret; s != nil {
			r.name(at+".secret.name", s.Name, dnsSubdomain)
			validateKeys(r, at+".secret.items", s.Items, paths)
		}
		if s := part.DownwardAPI; s != nil {
			validateDownward(r, at+".downwardAPI.items", s.Items, paths)
		}
		if s := part.ServiceAccountToken; s != nil {
			validateToken(r, at+".serviceAccountToken", s, paths)
		}
	}
}

func validateFileDefaults(r *report, at string, mode *int32, user *int64) {
	validateMode(r, at+".defaultMode", mode)
	notNegative(r, at+".defaultUser", user)
}

func validateKeys(r *report, list string, keys []v1.KeyToPath, paths map[string]string) {
	for i, key := range keys {
		r.require(item(list, i)+".key", key.Key)
		validateFile(r, item(list, i), key.Path, key.Mode, paths)
		notNegative(r, item(list, i)+".user", key.User)
	}
}

func validateDownward(r *report, list string, files []v1.DownwardAPIVolumeFile, paths map[string]string) {
	for i, file := range files {
		at := item(list, i)
		validateFile(r, at, file.Path, file.Mode, paths)
		notNegative(r, at+".user", file.User)
		if (file.FieldRef == nil) == (file.ResourceFieldRef == nil) {
			r.fail(at, "needs exactly one of fieldRef, resourceFieldRef")
		}
		validateFieldRef(r, at+".fieldRef", file.FieldRef, "metadata.labels", "metadata.annotations")
		validateResourceRef(r, at+".resourceFieldRef", file.ResourceFieldRef)
		if file.ResourceFieldRef != nil {
			r.require(at+".resourceFieldRef.containerName", file.ResourceFieldRef.ContainerName)
		}
	}
}

func validateFile(r *report, at, name string, mode *int32, paths map[string]string) {
	validateMode(r, at+".mode", mode)
	if !r.require(at+".path", name) {
		return
	}
	r.unique(paths, at+".path", path.Clean(name))
	if clean := path.Clean(name); clean == "." || strings.HasPrefix(clean, "..") {
		r.fail(at+".path", `%q must name a file and cannot begin with ".."`, name)
	} else {
		validateRelative(r, at+".path", name)
	}
}

func validateMode(r *report, field string, mode *int32) {
	if mode != nil && (*mode < 0 || *mode > 0o777) {
		r.fail(field, "must be from 0 to 0777, not %d; an octal mode needs its leading 0, as in 0644 (420 in JSON)", *mode)
	}
}

func validateMounts(r *report, list string, c *v1.Container, volumes map[string]string) {
	targets := map[string]string{}
	for i, mount := range c.VolumeMounts {
		at := item(list, i)
		if r.require(at+".name", mount.Name) && volumes[mount.Name] == "" && len(r.parser.Errors) <= maxProblems {
			r.fail(at+".name", "the pod has no volume named %q%s", mount.Name, suggestion(mount.Name, slices.Sorted(maps.Keys(volumes))))
		}
		if r.require(at+".mountPath", mount.MountPath) {
			r.unique(targets, at+".mountPath", path.Join("/", mount.MountPath))
		}
		validateRelative(r, at+".subPath", mount.SubPath)
		validateRelative(r, at+".subPathExpr", mount.SubPathExpr)
		if mount.SubPath != "" && mount.SubPathExpr != "" {
			r.fail(at+".subPathExpr", "cannot be used together with subPath; keep one")
		}
		for j, option := range mount.BindMountOptions {
			oneOf(r, item(at+".bindMountOptions", j), &option, "noexec", "nodev", "nosuid")
		}
		propagation := v1.MountPropagationNone
		if mount.MountPropagation != nil {
			propagation = *mount.MountPropagation
		}
		oneOf(r, at+".mountPropagation", &propagation, "None", "HostToContainer", "Bidirectional")
		if propagation == v1.MountPropagationBidirectional && (c.SecurityContext == nil || !isTrue(c.SecurityContext.Privileged)) {
			r.fail(at+".mountPropagation", "Bidirectional needs a privileged container")
		}
		oneOf(r, at+".recursiveReadOnly", mount.RecursiveReadOnly, "Disabled", "IfPossible", "Enabled")
		if mode := mount.RecursiveReadOnly; mode != nil && *mode != v1.RecursiveReadOnlyDisabled && (!mount.ReadOnly || propagation != v1.MountPropagationNone) {
			r.fail(at+".recursiveReadOnly", "needs readOnly: true and no mountPropagation")
		}
	}
}

func validateAbsolute(r *report, field, name string) {
	if r.require(field, name) && (!path.IsAbs(name) || hasDotDot(name)) {
		r.fail(field, `%q must begin with "/" and have no ".." in it`, name)
	}
}

func validateRelative(r *report, field, name string) {
	if path.IsAbs(name) || hasDotDot(name) {
		r.fail(field, `%q must be a relative path with no ".." in it`, name)
	}
}

func hasDotDot(name string) bool { return strings.Contains("/"+name+"/", "/../") }

// validateEnvFiles checks the variables that come from a file in a volume.
func validateEnvFiles(r *report, list string, c *v1.Container, volumes []v1.Volume) {
	for i, env := range c.Env {
		if env.ValueFrom == nil || env.ValueFrom.FileKeyRef == nil {
			continue
		}
		at, ref := item(list, i)+".valueFrom.fileKeyRef", env.ValueFrom.FileKeyRef
		if !slices.ContainsFunc(volumes, func(v v1.Volume) bool { return v.Name == ref.VolumeName && v.EmptyDir != nil }) {
			r.fail(at+".volumeName", "the pod has no emptyDir volume named %q", ref.VolumeName)
		}
		r.name(at+".key", ref.Key, envName)
		r.require(at+".path", ref.Path)
		validateRelative(r, at+".path", ref.Path)
	}
}
