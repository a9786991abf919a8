package ocispec

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	imagespec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/opencontainers/runtime-spec/specs-go"
	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"podherd/lifecycle/podspec"
	"podherd/runtime/internal/cgroup"
)

func parse[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return value
}

// input describes the first container of a pod with that spec.
func input(t *testing.T, spec string) Input {
	t.Helper()
	pod := &v1.Pod{Spec: parse[v1.PodSpec](t, spec)}
	return Input{Pod: pod, Container: podspec.Containers(&pod.Spec)[0], Hostname: "web", Image: imagespec.ImageConfig{Cmd: []string{"sh"}}}
}

func build(t *testing.T, in Input) *specs.Spec {
	t.Helper()
	spec, err := Build(in)
	if err != nil {
		t.Fatal(err)
	}
	return spec
}

// want compares the error, or without one the value, as text.
func want[T any](t *testing.T, name string, got T, err error, want string) {
	t.Helper()
	text := fmt.Sprint(got)
	if err != nil {
		text = err.Error()
	}
	if text != want {
		t.Errorf("%s:\n got %.300s\nwant %s", name, text, want)
	}
}

func TestCommandAndArgs(t *testing.T) {
	const image = "{Entrypoint: [entry, $(A)], Cmd: [cmd]}"
	for _, c := range []struct{ image, container, want string }{
		{image, "{}", "[entry $(A) cmd]"},
		{image, "{command: [own]}", "[own]"},
		{image, "{args: [x]}", "[entry $(A) x]"},
		{image, "{command: [own], args: [x]}", "[own x]"},
		{image, "{command: [$(A)], args: [$$(A), $(UNSET), $(FROM_IMAGE)]}", "[a $(A) $(UNSET) $(FROM_IMAGE)]"},
		{`{Entrypoint: [""], Cmd: [cmd]}`, "{}", "[cmd]"},
		{"{}", "{}", "no command specified"},
		{"{}", "{args: [" + strings.Repeat("$(BIG),", 100) + "]}", "the container's variables and arguments are larger than 6 MiB; mount large values as files"},
	} {
		in := input(t, "containers: ["+c.container+"]")
		in.Image = parse[imagespec.ImageConfig](t, c.image)
		in.Image.Env = []string{"FROM_IMAGE=i"}
		in.Env.Set("A", "a")
		in.Env.Set("BIG", strings.Repeat("x", 100<<10))
		var args []string
		spec, err := Build(in)
		if err == nil {
			args = spec.Process.Args
		}
		want(t, c.image+c.container, args, err, c.want)
	}
}

func TestEnvironmentAndWorkingDirectory(t *testing.T) {
	const path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	for _, c := range []struct{ image, container, want string }{
		{"{}", "{}", "/ [" + path + " HOSTNAME=web A=manifest]"},
		{"{}", "{tty: true}", "/ [" + path + " HOSTNAME=web TERM=xterm A=manifest]"},
		{"{Env: [PATH=/opt, A=image, B=x=y, TERM=vt100], WorkingDir: /app}", "{tty: true}", "/app [PATH=/opt HOSTNAME=web TERM=vt100 A=manifest B=x=y]"},
		{"{Env: [PATH=/opt], WorkingDir: /app}", "{workingDir: /own}", "/own [PATH=/opt HOSTNAME=web A=manifest]"},
	} {
		in := input(t, "containers: ["+c.container+"]")
		in.Image = parse[imagespec.ImageConfig](t, c.image)
		in.Image.Cmd = []string{"sh"}
		in.Env.Set("A", "manifest")
		process := build(t, in).Process
		want(t, c.image+c.container, fmt.Sprint(process.Cwd, " ", process.Env), nil, c.want)
	}
}

func TestOpenFiles(t *testing.T) {
	for hard, limits := range map[uint64]string{
		0: "[]", 4096: "[{RLIMIT_NOFILE 4096 4096}]", 524288: "[{RLIMIT_NOFILE 524288 524288}]", 1 << 30: "[{RLIMIT_NOFILE 1073741824 1048576}]",
	} {
		in := input(t, "containers: [{}]")
		in.MaxOpenFiles = hard
		want(t, fmt.Sprint(hard), build(t, in).Process.Rlimits, nil, limits)
	}
}

func TestMounts(t *testing.T) {
	for name, c := range map[string]struct {
		binds []Bind
		want  string
	}{
		"a parent comes before what is inside it": {
			[]Bind{{Source: "c", Destination: "/a/b/c"}, {Source: "b", Destination: "/a/b/"}, {Source: "a", Destination: "a", ReadOnly: true}},
			"a=/a[rbind rprivate ro] b=/a/b[rbind rprivate rw] c=/a/b/c[rbind rprivate rw] root:",
		},
		"a volume replaces the pod's own file": {
			[]Bind{{Source: "own", Destination: "/etc/hosts"}, {Source: "volume", Destination: "/etc/hosts", Options: []string{"noexec"}}},
			"volume=/etc/hosts[rbind rprivate rw noexec] root:",
		},
		"HostToContainer": {[]Bind{{Source: "a", Destination: "/a", Propagation: "HostToContainer"}}, "a=/a[rbind rslave rw] root:rslave"},
		"Bidirectional wins at the root": {
			[]Bind{{Source: "a", Destination: "/a", Propagation: "Bidirectional"}, {Source: "b", Destination: "/b", Propagation: "HostToContainer"}},
			"a=/a[rbind rshared rw] b=/b[rbind rslave rw] root:rshared",
		},
	} {
		in := input(t, "containers: [{}]")
		in.Binds = c.binds
		spec, got := build(t, in), ""
		for _, m := range spec.Mounts {
			if m.Type == "bind" {
				got += fmt.Sprint(m.Source, "=", m.Destination, m.Options, " ")
			}
		}
		want(t, name, got+"root:"+spec.Linux.RootfsPropagation, nil, c.want)
	}
}

func TestAVolumeAtDevReplacesTheDefaultsBelowIt(t *testing.T) {
	var got []string
	for _, m := range mounts([]Bind{{Destination: "/dev"}}) {
		got = append(got, m.Type+":"+m.Destination)
	}
	want(t, "mounts", got, nil, "[proc:/proc sysfs:/sys bind:/dev cgroup:/sys/fs/cgroup]")
}

func TestOnlyBoundDevicesAreAllowed(t *testing.T) {
	device := func(minor int64, access string) specs.LinuxDeviceCgroup {
		return specs.LinuxDeviceCgroup{Allow: true, Type: "b", Major: new(int64(7)), Minor: &minor, Access: access}
	}
	got := deviceRules([]Bind{{}, {Device: new(device(1, ""))}, {Device: new(device(2, "")), ReadOnly: true}})
	if diff := cmp.Diff([]specs.LinuxDeviceCgroup{{Access: "rwm"}, device(1, "rw"), device(2, "r")}, got); diff != "" {
		t.Error(diff)
	}
}

func TestResources(t *testing.T) {
	v1Node, v2Node := cgroup.Driver{CPU: true, Memory: true}, cgroup.Driver{V2: true, CPU: true, Memory: true, Swap: true}
	for _, c := range []struct {
		node      cgroup.Driver
		pod, want string
	}{
		{v1Node, "containers: [{}]", "cpu: {shares: 2}"},
		{cgroup.Driver{}, "containers: [{resources: {requests: {cpu: 1}}}]", "{}"},
		{v1Node, "containers: [{resources: {requests: {cpu: 250m}, limits: {cpu: 1500m}}}]", "cpu: {shares: 256, quota: 150000, period: 100000}"},
		{v1Node, "containers: [{resources: {requests: {cpu: 1m}, limits: {cpu: 1m}}}]", "cpu: {shares: 2, quota: 1000, period: 100000}"},
		{v1Node, "containers: [{resources: {requests: {cpu: 9E}}}]", "cpu: {shares: 262144}"},
		{v1Node, "containers: [{resources: {limits: {memory: 1Mi}}}]", "{cpu: {shares: 2}, memory: {limit: 1048576}}"},
		{v2Node, "containers: [{resources: {limits: {memory: 1Mi}}}]", `{cpu: {shares: 2}, memory: {limit: 1048576, swap: 1048576}, unified: {memory.oom.group: "1"}}`},
		{
			v1Node, "{resources: {limits: {cpu: 2, memory: 2Mi}}, containers: [{resources: {limits: {memory: 1Mi}}}]}",
			"{cpu: {shares: 2, quota: 200000, period: 100000}, memory: {limit: 1048576}}",
		},
		{v1Node, "{resources: {limits: {memory: 2Mi}}, containers: [{}]}", "{cpu: {shares: 2}, memory: {limit: 2097152}}"},
		{
			cgroup.Driver{}, "containers: [{resources: {limits: {hugepages-2Mi: 4Mi, hugepages-1Gi: 1Gi, hugepages-64Ki: 0}}}]",
			"hugepageLimits: [{pageSize: 1GB, limit: 1073741824}, {pageSize: 2MB, limit: 4194304}, {pageSize: 64KB, limit: 0}]",
		},
	} {
		in, spec := input(t, c.pod), &specs.Spec{Linux: &specs.Linux{Resources: &specs.LinuxResources{}}}
		ApplyResources(spec, in.Pod, in.Container, c.node)
		if diff := cmp.Diff(parse[specs.LinuxResources](t, c.want), *spec.Linux.Resources); diff != "" {
			t.Errorf("%s: %s", c.pod, diff)
		}
	}
}

func TestOOMScore(t *testing.T) {
	asks := func(memory string) string { return "resources: {requests: {memory: " + memory + "}}" }
	for _, c := range []struct {
		pod        string
		nodeMemory int64
		want       int
	}{
		{"containers: [{}]", 1000, 1000},
		{"containers: [{resources: {requests: {cpu: 1, memory: 1}, limits: {cpu: 1, memory: 1}}}]", 1000, -997},
		{"{priorityClassName: system-node-critical, containers: [{}]}", 1000, -997},
		{"containers: [{" + asks("100") + "}]", 1000, 900},
		{"containers: [{resources: {requests: {cpu: 1}}}]", 1000, 999},
		{"containers: [{" + asks("7Ei") + "}]", 1000, 3},
		{"containers: [{" + asks("100") + "}]", 0, 999},
		{"{initContainers: [{name: i, " + asks("10") + "}], containers: [{" + asks("300") + "}]}", 1000, 990},
		{"{initContainers: [{name: s, restartPolicy: Always, " + asks("10") + "}], containers: [{" + asks("300") + "}, {" + asks("200") + "}]}", 1000, 800},
		{"{" + asks("500") + ", containers: [{" + asks("100") + "}, {}]}", 1000, 700},
	} {
		in := input(t, c.pod)
		if got := OOMScore(in.Pod, in.Container, c.nodeMemory); got != c.want {
			t.Errorf("%s: got %d, want %d", c.pod, got, c.want)
		}
	}
}
