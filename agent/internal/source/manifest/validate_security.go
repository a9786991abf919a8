package manifest

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"podherd/internal/lazy"
	"podherd/lifecycle/podspec"
)

var sysctlName = lazy.Regexp(`^([a-z0-9]([-_a-z0-9]*[a-z0-9])?[./])*[a-z0-9]([-_a-z0-9]*[a-z0-9])?$`)

func validatePodSecurity(r *report, path string, spec *v1.PodSpec) {
	s := spec.SecurityContext
	notNegative(r, path+".runAsUser", s.RunAsUser)
	notNegative(r, path+".runAsGroup", s.RunAsGroup)
	notNegative(r, path+".fsGroup", s.FSGroup)
	for i, group := range s.SupplementalGroups {
		notNegative(r, item(path+".supplementalGroups", i), &group)
	}
	oneOf(r, path+".fsGroupChangePolicy", s.FSGroupChangePolicy, "Always", "OnRootMismatch")
	oneOf(r, path+".supplementalGroupsPolicy", s.SupplementalGroupsPolicy, "Merge", "Strict")
	names := map[string]string{}
	for i, sysctl := range s.Sysctls {
		at := item(path+".sysctls", i) + ".name"
		if len(sysctl.Name) > 253 || !sysctlName().MatchString(sysctl.Name) {
			r.fail(at, "%q is not a name such as net.ipv4.tcp_syncookies", sysctl.Name)
		} else if !podspec.OwnsSysctl(spec, sysctl.Name) {
			r.fail(at, "%s would change the node itself: a pod may set only those of its own network and IPC namespaces", sysctl.Name)
		}
		r.unique(names, at, sysctl.Name)
	}
	validateProfiles(r, path, s.SeccompProfile, s.AppArmorProfile)
	checkSELinux(r, path+".seLinuxOptions", s.SELinuxOptions)
}

func validateSecurity(r *report, path string, s *v1.SecurityContext, spec *v1.PodSpec) {
	if s == nil {
		return
	}
	notNegative(r, path+".runAsUser", s.RunAsUser)
	notNegative(r, path+".runAsGroup", s.RunAsGroup)
	if s.AllowPrivilegeEscalation != nil && !*s.AllowPrivilegeEscalation {
		if isTrue(s.Privileged) {
			r.fail(path+".allowPrivilegeEscalation", "cannot be false in a privileged container")
		}
		// Kubernetes lets the usual spelling SYS_ADMIN pass, and manifests rely on that.
		if s.Capabilities != nil && slices.Contains(s.Capabilities.Add, "CAP_SYS_ADMIN") {
			r.fail(path+".allowPrivilegeEscalation", "cannot be false when CAP_SYS_ADMIN is added")
		}
	}
	if s.Capabilities != nil {
		validateCapabilities(r, path+".capabilities.add", s.Capabilities.Add)
		validateCapabilities(r, path+".capabilities.drop", s.Capabilities.Drop)
	}
	oneOf(r, path+".procMount", s.ProcMount, "Default", "Unmasked")
	if unmasked := s.ProcMount != nil && *s.ProcMount == v1.UnmaskedProcMount; unmasked && isTrue(s.Privileged) {
		r.note(path+".procMount", "has no effect: nothing in a privileged container is masked")
	} else if unmasked && (spec.HostUsers == nil || *spec.HostUsers) {
		r.fail(path+".procMount", "Unmasked needs hostUsers: false")
	}
	validateProfiles(r, path, s.SeccompProfile, s.AppArmorProfile)
	checkSELinux(r, path+".seLinuxOptions", s.SELinuxOptions)
}

// checkSELinux accepts a label that asks only not to be confined, as node agents do to reach the host's files.
func checkSELinux(r *report, path string, label *v1.SELinuxOptions) {
	switch {
	case label == nil || *label == v1.SELinuxOptions{}:
	case unconfined(label):
		r.note(path, "has no effect: podherd sets no SELinux labels, so none confines the container")
	default:
		r.fail(path, "%s", noSELinux.reason)
	}
}

func unconfined(label *v1.SELinuxOptions) bool {
	return label.Type == "spc_t" || label.Type == "unconfined_t"
}

var capabilityNames = strings.Fields(`ALL AUDIT_CONTROL AUDIT_READ AUDIT_WRITE BLOCK_SUSPEND BPF CHECKPOINT_RESTORE CHOWN DAC_OVERRIDE
	DAC_READ_SEARCH FOWNER FSETID IPC_LOCK IPC_OWNER KILL LEASE LINUX_IMMUTABLE MAC_ADMIN MAC_OVERRIDE MKNOD NET_ADMIN NET_BIND_SERVICE
	NET_BROADCAST NET_RAW PERFMON SETFCAP SETGID SETPCAP SETUID SYSLOG SYS_ADMIN SYS_BOOT SYS_CHROOT SYS_MODULE SYS_NICE SYS_PACCT
	SYS_PTRACE SYS_RAWIO SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG WAKE_ALARM`)

// validateCapabilities refuses what Kubernetes ignores: a misspelt drop leaves the capability in place.
func validateCapabilities(r *report, path string, list []v1.Capability) {
	for i, written := range list {
		if name := strings.TrimPrefix(strings.ToUpper(string(written)), "CAP_"); !slices.Contains(capabilityNames, name) {
			r.fail(item(path, i), "unknown capability %q%s", written, suggestion(name, capabilityNames))
		}
	}
}

func validateProfiles(r *report, path string, seccomp *v1.SeccompProfile, appArmor *v1.AppArmorProfile) {
	if seccomp != nil {
		validateProfile(r, path+".seccompProfile", string(seccomp.Type), seccomp.LocalhostProfile)
		if seccomp.LocalhostProfile != nil {
			validateRelative(r, path+".seccompProfile.localhostProfile", *seccomp.LocalhostProfile)
		}
	}
	if appArmor != nil {
		validateProfile(r, path+".appArmorProfile", string(appArmor.Type), appArmor.LocalhostProfile)
	}
}

func validateProfile(r *report, path, kind string, local *string) {
	oneOf(r, path+".type", &kind, "RuntimeDefault", "Unconfined", "Localhost")
	if named := local != nil && *local != ""; named != (kind == "Localhost") {
		r.fail(path+".localhostProfile", "must be set when type is Localhost, and only then")
	}
}
