package runtime

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"podherd/runtime/internal/daemon"
	"podherd/runtime/internal/images"
	"podherd/runtime/internal/ocispec"
)

// offline is a Runtime for the steps that need no containerd and no root.
func offline(t *testing.T) *Runtime {
	return &Runtime{cfg: Config{StateDir: t.TempDir(), RunDir: t.TempDir()}, conn: &daemon.Conn{}, privileges: &privileges{}}
}

// parsePod applies no defaults and no validation.
func parsePod(t *testing.T, text string) *v1.Pod {
	t.Helper()
	pod := new(v1.Pod)
	must(t, yaml.UnmarshalStrict([]byte(text), pod))
	pod.UID = "uid"
	return pod
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func emptySpec() *specs.Spec {
	return &specs.Spec{Root: &specs.Root{}, Process: &specs.Process{}, Linux: &specs.Linux{Resources: &specs.LinuxResources{}}}
}

func TestPodWithoutDefaults(t *testing.T) {
	r := offline(t)
	run := Run{Container: "proxy", Pod: parsePod(t, `spec: {initContainers: [{name: proxy, restartPolicy: Always, resources: {requests: {memory: 1Mi}},
  securityContext: {appArmorProfile: {type: Unconfined}}}]}`)}

	must(t, r.applySecurity(emptySpec(), run))
	_, binds, err := r.prepareEnvAndMounts(t.Context(), run, images.Image{})
	must(t, err)
	if got := binds[len(binds)-1].Destination; got != "/dev/termination-log" {
		t.Errorf("the termination message is at %q", got)
	}
	if got := r.labels(run, "", 15)[labelGrace]; got != "30" {
		t.Errorf("the grace period is %q", got)
	}
	if got := ocispec.Groups(run.Pod.Spec.SecurityContext, 5, nil); len(got) != 1 {
		t.Errorf("the groups are %v", got)
	}
}

func TestInvalidSpecIsAnError(t *testing.T) {
	r := offline(t)
	for context, want := range map[string]string{
		`seccompProfile: {type: Localhost}`:                         "needs a relative path",
		`seccompProfile: {type: Localhost, localhostProfile: ../x}`: "needs a relative path",
		`seccompProfile: {type: Strict}`:                            `unknown seccomp profile type "Strict"`,
		`appArmorProfile: {type: Localhost}`:                        "needs a localhostProfile",
	} {
		wantError(t, r.applySecurity(emptySpec(), Run{Pod: parsePod(t, `spec: {containers: [{name: app, securityContext: {`+context+`}}]}`), Container: "app"}), want)
	}
	for source, want := range map[string]string{
		`csi: {driver: example.com}`:             "does not support volumes of type csi",
		`persistentVolumeClaim: {claimName: db}`: `persistentvolumeclaim "db" not found`,
	} {
		_, err := r.CreateSandbox(t.Context(), parsePod(t, `spec: {volumes: [{name: v, `+source+`}], containers: [{volumeMounts: [{name: v}]}]}`), nil)
		wantError(t, err, want)
	}

	ephemeral := Run{Pod: parsePod(t, `spec: {volumes: [{name: v, image: {}}], ephemeralContainers: [{name: shell}]}`), Container: "shell"}
	_, startErr := r.Start(t.Context(), ephemeral)
	_, debugErr := r.Debug(t.Context(), Visit{Pod: ephemeral.Pod, Container: "shell"}, Streams{})
	for _, err := range []error{startErr, debugErr, r.EnsureImage(t.Context(), ephemeral, nil), r.EnsureVolumeImages(t.Context(), ephemeral, nil)} {
		wantError(t, err, `no container or init container "shell"`)
	}
}

func TestPodWithoutAUIDRemovesNothing(t *testing.T) {
	r, pod := offline(t), parsePod(t, `{}`)
	kept := r.dataPath("other", "data")
	must(t, writeFile(kept, "", 0o600))
	for _, uid := range []types.UID{"", ".", "..", "other/"} {
		pod.UID = uid
		for _, err := range []error{r.RemovePod(pod), r.RemoveSandbox(t.Context(), pod), r.Purge(t.Context(), pod)} {
			wantError(t, err, "invalid pod UID")
		}
	}
	_, err := os.Stat(kept)
	must(t, err)
}

func TestShimIsKilledOnlyIfThePodLosesNothing(t *testing.T) {
	const ended, pause = `{name: a, containerID: a0, state: {terminated: {containerID: a0}}}`, `spec: {shareProcessNamespace: true}`
	for pod, needed := range map[string]bool{
		`status: {containerStatuses: [` + ended + `, {name: never-ran, state: {waiting: {}}}]}`:                                   false,
		`status: {containerStatuses: [{name: in-back-off, containerID: b0, lastState: {terminated: {containerID: b0}}}]}`:         false,
		`status: {containerStatuses: [` + ended + `], initContainerStatuses: [{name: b, containerID: b0, state: {running: {}}}]}`: true,
		`status: {containerStatuses: [{name: in-post-start, containerID: b1, lastState: {terminated: {containerID: b0}}}]}`:       true,
		`{` + pause + `, status: {conditions: [{type: PodReadyToStartContainers, status: "True"}]}}`:                              true,
		`{` + pause + `, status: {conditions: [{type: PodReadyToStartContainers, status: "False"}]}}`:                             false,
	} {
		if got := offline(t).needsShim(parsePod(t, pod)); got != needed {
			t.Errorf("got %v for %s", got, pod)
		}
	}
}

// takeLease holds a write lease, as any container can on a file that it owns.
func takeLease(t *testing.T, path string) {
	t.Helper()
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	must(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	_, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_WRLCK)
	must(t, err)
}

func TestLeasedHostsFileDoesNotDelayAStart(t *testing.T) {
	r, pod := offline(t), parsePod(t, `status: {podIP: 10.0.0.2}`)
	var warnings []string
	r.cfg.Warn = func(_ *v1.Pod, reason, _ string) { warnings = append(warnings, reason) }
	hosts := r.dataPath(pod.UID, "etc", "hosts")
	must(t, writeFile(hosts, "edited", 0o644))
	takeLease(t, hosts)

	must(t, r.resetHosts(pod))
	if len(warnings) != 1 || warnings[0] != "HostsFileLeased" {
		t.Errorf("warnings: %v", warnings)
	}
	must(t, r.writeEtcFiles(pod, []string{"10.0.0.3"}, func(_, _, _ string) {}))
	if text := fileTail(hosts, 4096); !strings.Contains(text, "10.0.0.3") {
		t.Errorf("the next sandbox has the hosts file %q", text)
	}
}

func TestTerminationMessageWaitsForNoContainer(t *testing.T) {
	r, pod := offline(t), parsePod(t, `spec: {containers: [{name: app}]}`)
	plain, leased, fifo := Run{pod, "app", 0}, Run{pod, "app", 1}, Run{pod, "app", 2}
	must(t, errors.Join(writeFile(r.messagePath(plain), "bye", 0o666), writeFile(r.messagePath(leased), "bye", 0o666), unix.Mkfifo(r.messagePath(fifo), 0o666)))
	takeLease(t, r.messagePath(leased))
	for run, want := range map[Run]string{plain: "bye", leased: "", fifo: ""} {
		if got := r.terminationMessage(t.Context(), run, 1); got != want {
			t.Errorf("run %d: got %q, want %q", run.Number, got, want)
		}
	}
}

func TestOnlyPlainFilesOfAnImageAreOpened(t *testing.T) {
	dir := t.TempDir()
	must(t, errors.Join(unix.Mkfifo(filepath.Join(dir, "passwd"), 0o600), os.WriteFile(filepath.Join(dir, "real"), []byte("text"), 0o600), os.Symlink("/real", filepath.Join(dir, "group"))))
	root, err := os.OpenRoot(dir)
	must(t, err)
	defer root.Close()
	image := regularFiles{root}

	_, err = fs.ReadFile(image, "passwd")
	wantError(t, err, "/passwd is not a plain file")
	target, err := fs.ReadLink(image, "group")
	must(t, err)
	if data, err := fs.ReadFile(image, target[1:]); string(data) != "text" {
		t.Errorf("got %q, %v", data, err)
	}
}

func TestUserSurvivesItsLabel(t *testing.T) {
	user := userOf(map[string]string{labelUser: userLabel(specs.User{UID: 7, GID: 8, AdditionalGids: []uint32{8, 9}})})
	if user == nil || user.UID != 7 || user.GID != 8 || !slices.Equal(user.SupplementalGroups, []int64{8, 9}) {
		t.Errorf("the user is %v", user)
	}
	if label := userLabel(specs.User{AdditionalGids: make([]uint32, 3000)}); userOf(map[string]string{labelUser: label}) != nil {
		t.Errorf("a label of %d bytes would fail the start", len(label))
	}
}
