package ocispec

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/opencontainers/runtime-spec/specs-go"
	v1 "k8s.io/api/core/v1"
)

func TestAContainerInheritsThePodsSecurityContext(t *testing.T) {
	const pod = "{runAsUser: 1, runAsGroup: 2, runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}, appArmorProfile: {type: RuntimeDefault}}"
	const own = "{runAsUser: 0, runAsGroup: 0, runAsNonRoot: false, seccompProfile: {type: Unconfined}, appArmorProfile: {type: Unconfined}}"
	for _, c := range []struct{ pod, annotation, container, want string }{
		{"null", "", "null", "{}"},
		{pod, "", "null", pod},
		{pod, "localhost/mine", own, own},
		{"{appArmorProfile: {type: RuntimeDefault}}", "localhost/mine", "{}", "appArmorProfile: {type: Localhost, localhostProfile: mine}"},
		{"{}", "unconfined", "{}", "appArmorProfile: {type: Unconfined}"},
		{"{}", "runtime/default", "{}", "appArmorProfile: {type: RuntimeDefault}"},
	} {
		in := input(t, "{securityContext: "+c.pod+", containers: [{name: app, securityContext: "+c.container+"}]}")
		in.Pod.Annotations = map[string]string{"container.apparmor.security.beta.kubernetes.io/app": c.annotation}
		if diff := cmp.Diff(parse[v1.SecurityContext](t, c.want), Effective(in.Pod, in.Container)); diff != "" {
			t.Errorf("%+v: %s", c, diff)
		}
	}
}

func TestUserName(t *testing.T) {
	for _, c := range []struct{ context, image, want string }{
		{"{}", "", "0"},
		{"{}", "web:staff", "web:staff"},
		{"runAsUser: 5", "web:staff", "5"},
		{"runAsGroup: 6", "web:staff", "web:6"},
		{"runAsGroup: 6", "", "0:6"},
		{"{runAsUser: 5, runAsGroup: 6, runAsNonRoot: true}", "root", "5:6"},
		{"runAsNonRoot: true", "33:0", "33:0"},
		{"runAsNonRoot: true", "", "container has runAsNonRoot and image will run as root"},
		{"runAsNonRoot: true", "0:33", "container has runAsNonRoot and image will run as root"},
		{"runAsNonRoot: true", "web", "container has runAsNonRoot and image has non-numeric user (web), cannot verify user is non-root"},
		{"{runAsNonRoot: true, runAsUser: 0}", "33", "container's runAsUser breaks non-root policy"},
	} {
		got, err := UserName(parse[v1.SecurityContext](t, c.context), c.image)
		want(t, c.context+" "+c.image, got, err, c.want)
	}
}

func TestGroups(t *testing.T) {
	for context, groups := range map[string]string{
		"null": "[7 50]",
		"{fsGroup: 2, supplementalGroups: [9, 7]}":                                "[2 7 9 50]",
		"{fsGroup: 2, supplementalGroups: [9], supplementalGroupsPolicy: Strict}": "[2 7 9]",
	} {
		want(t, context, Groups(parse[*v1.PodSecurityContext](t, context), 7, []uint32{7, 50}), nil, groups)
	}
}

func TestCapabilities(t *testing.T) {
	node := Node{Capabilities: []string{"CAP_CHOWN", "CAP_KILL", "CAP_NET_ADMIN", "CAP_SYS_ADMIN"}}
	for context, granted := range map[string]string{
		"{}":                                                  "[CAP_CHOWN CAP_KILL]",
		"capabilities: {add: [NET_ADMIN, KILL]}":              "[CAP_CHOWN CAP_KILL CAP_NET_ADMIN]",
		"capabilities: {drop: [kill]}":                        "[CAP_CHOWN]",
		"capabilities: {drop: [ALL]}":                         "[]",
		"capabilities: {add: [KILL], drop: [ALL]}":            "[CAP_KILL]",
		"capabilities: {add: [ALL], drop: [CHOWN]}":           "[CAP_KILL CAP_NET_ADMIN CAP_SYS_ADMIN]",
		"capabilities: {add: [NET_ADMIN], drop: [NET_ADMIN]}": "[CAP_CHOWN CAP_KILL]",
		"{privileged: true, capabilities: {drop: [ALL]}}":     "[CAP_CHOWN CAP_KILL CAP_NET_ADMIN CAP_SYS_ADMIN]",
		"capabilities: {add: [BPF]}":                          "capability CAP_BPF cannot be added: this node does not have it",
	} {
		spec := build(t, input(t, "containers: [{}]"))
		err := ApplySecurityContext(spec, parse[v1.SecurityContext](t, context), node)
		sets := spec.Process.Capabilities
		for _, set := range [][]string{sets.Bounding, sets.Permitted, sets.Effective} {
			want(t, context, set, err, granted)
		}
		want(t, context+": inheritable and ambient", slices.Concat(sets.Inheritable, sets.Ambient), nil, "[]")
	}
}

func TestIsolation(t *testing.T) {
	const usual = "masked-proc readonly-proc readonly-sys cgroup-namespace"
	for context, expected := range map[string]string{
		"{}":                              usual,
		"allowPrivilegeEscalation: true":  usual,
		"allowPrivilegeEscalation: false": usual + " no-new-privs",
		"readOnlyRootFilesystem: true":    usual + " readonly-root",
		"privileged: true":                "all-devices",
		"{privileged: true, readOnlyRootFilesystem: true}": "readonly-root all-devices",
	} {
		in := input(t, "containers: [{}]")
		in.CgroupV2 = true
		spec := build(t, in)
		err := ApplySecurityContext(spec, parse[v1.SecurityContext](t, context), Node{Devices: []specs.LinuxDevice{{Path: "/dev/sda"}}})
		var got []string
		add := func(word string, applies bool) {
			if applies {
				got = append(got, word)
			}
		}
		add("masked-proc", slices.Contains(spec.Linux.MaskedPaths, "/proc/kcore"))
		add("readonly-proc", slices.Contains(spec.Linux.ReadonlyPaths, "/proc/sys"))
		add("readonly-sys", slices.ContainsFunc(spec.Mounts, func(m specs.Mount) bool { return slices.Contains(m.Options, "ro") }))
		add("cgroup-namespace", slices.Contains(spec.Linux.Namespaces, specs.LinuxNamespace{Type: "cgroup"}))
		add("no-new-privs", spec.Process.NoNewPrivileges)
		add("readonly-root", spec.Root.Readonly)
		add("all-devices", len(spec.Linux.Devices) == 1 && spec.Linux.Resources.Devices[0].Allow)
		want(t, context, strings.Join(got, " "), err, expected)
	}
}
