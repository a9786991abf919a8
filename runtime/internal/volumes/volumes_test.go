package volumes

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"podherd/runtime/internal/podconfig"
)

// oneVolume returns the volumes of a pod that has no defaults, and mounts "data".
func oneVolume(t *testing.T, source v1.VolumeSource) Set {
	pod := &v1.Pod{Spec: v1.PodSpec{
		Volumes:    []v1.Volume{{Name: "data", VolumeSource: source}},
		Containers: []v1.Container{{Name: "app", VolumeMounts: []v1.VolumeMount{{Name: "data", MountPath: "/data"}}}},
	}}
	return Set{Sources: podconfig.Sources{Pod: pod}, Dir: t.TempDir(), MountDir: filepath.Join(t.TempDir(), "mounts")}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// hold opens path as a container could, and keeps what take gets on it until the test ends.
func hold(t *testing.T, path string, take func(fd int) error) {
	t.Helper()
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	must(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	must(t, take(fd))
}

func flock(fd int) error { return unix.Flock(fd, unix.LOCK_EX) }

func lease(fd int) error {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_WRLCK)
	return err
}

func TestUnsupportedVolumeIsAnError(t *testing.T) {
	for want, source := range map[string]v1.VolumeSource{
		"volumes of type csi":                   {CSI: &v1.CSIVolumeSource{Driver: "example.com"}},
		"volumes of type iscsi":                 {ISCSI: &v1.ISCSIVolumeSource{}},
		"volumes of type unknown":               {},
		`unknown emptyDir medium "Tape"`:        {EmptyDir: &v1.EmptyDirVolumeSource{Medium: "Tape"}},
		`"db" is bound to a volume of type csi`: {PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: "db"}},
	} {
		s := oneVolume(t, source)
		s.Claim = func(string) (claimed Claimed, _ error) {
			claimed.Volume.CSI = &v1.CSIPersistentVolumeSource{}
			return claimed, nil
		}
		if err := s.SetUp(t.Context()); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), `volume "data"`) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestVolumeNameCannotLeaveThePodsFolder(t *testing.T) {
	s := oneVolume(t, v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}})
	s.Pod.Spec.Volumes[0].Name, s.Pod.Spec.Containers[0].VolumeMounts[0].Name = "../out", "../out"
	if err := s.SetUp(t.Context()); err == nil {
		t.Errorf("made %s", s.Path(s.Pod.Spec.Volumes[0]))
	}
}

func TestFilesUpdateWhateverAContainerDoesToThem(t *testing.T) {
	for name, interfere := range map[string]func(t *testing.T, dir string){
		"flock on the folder": func(t *testing.T, dir string) { hold(t, dir, flock) },
		"a lease on a file":   func(t *testing.T, dir string) { hold(t, dir+"/colour", lease) },
		"a FIFO for a file": func(t *testing.T, dir string) {
			must(t, errors.Join(os.Remove(dir+"/..data/colour"), unix.Mkfifo(dir+"/..data/colour", 0o600)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, colour := oneVolume(t, v1.VolumeSource{ConfigMap: &v1.ConfigMapVolumeSource{DefaultUser: new(int64(os.Getuid()))}}), "red"
			s.ConfigMap = func(string, string) *v1.ConfigMap { return &v1.ConfigMap{Data: map[string]string{"colour": colour}} }
			must(t, s.SetUp(t.Context()))
			dir := s.Path(s.Pod.Spec.Volumes[0])
			interfere(t, dir)

			colour = "blue"
			var refreshes sync.WaitGroup
			for range 8 {
				refreshes.Go(func() {
					if err := s.Refresh(); err != nil {
						t.Error(err)
					}
				})
			}
			refreshes.Wait()

			if versions, _ := filepath.Glob(dir + "/..2*"); len(versions) != 1 || t.Failed() {
				t.Fatalf("versions %v, want one", versions)
			}
			if data, err := os.ReadFile(dir + "/colour"); string(data) != "blue" {
				t.Errorf("got %q, %v", data, err)
			}
		})
	}
}

func TestOpenWaitsForNoContainer(t *testing.T) {
	s := oneVolume(t, v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}})
	must(t, s.SetUp(t.Context()))
	dir := s.Path(s.Pod.Spec.Volumes[0])
	must(t, errors.Join(os.WriteFile(dir+"/plain", []byte("text"), 0o600), os.WriteFile(dir+"/leased", nil, 0o600), unix.Mkfifo(dir+"/fifo", 0o600)))
	hold(t, dir+"/plain", flock)
	hold(t, dir+"/leased", lease)

	file, err := s.Open("data", "plain")
	must(t, err)
	if data, _ := io.ReadAll(file); string(data) != "text" {
		t.Errorf("got %q", data)
	}
	for name, want := range map[string]string{"leased": "holds a lease", "fifo": "not a plain file"} {
		if _, err := s.Open("data", name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", name, err, want)
		}
	}
}
