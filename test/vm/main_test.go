//go:build vm

package vm

import (
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"podherd/test/internal/image"
	testnode "podherd/test/internal/node"
)

var (
	imageDir = flag.String("image", "", "the `folder` that image.sh built")
	binary   = flag.String("podherd", "", "the `binary` to package and test")
	commands = flag.Bool("commands", false, "print each command in the guest, and how long it took")
	cpus     = flag.Int("cpus", 2, "how many CPUs the machine has; on a busy host 1 is quicker")
	// The default is long because the machine may be emulated on a busy host.
	waitTimeout = flag.Duration("wait-timeout", 5*time.Minute, "the longest that any one wait may take")
)

// shared is the one machine that the tests take turns on.
var shared struct {
	dir  string
	nic  string // as QEMU takes it
	size size
	qemu *qemu // nil before the first test, and after one has failed

	boots int
	cpu   time.Duration // what QEMU has used: unlike the time taken, it hardly depends on the host's load
}

func TestMain(m *testing.M) {
	if testnode.IsStage() {
		testnode.Main(m)
	}
	flag.Parse()
	code, err := runTests(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	os.Exit(code)
}

func runTests(m *testing.M) (int, error) {
	if *imageDir == "" || *binary == "" {
		return 2, errors.New("these tests need -image and -podherd; run them with make test-vm")
	}
	var err error
	if shared.dir, err = os.MkdirTemp("", "podherd-vm-"); err != nil {
		return 1, err
	}
	defer os.RemoveAll(shared.dir)
	shared.nic, shared.size = "none", usualSize
	if err := buildPayload(shared.dir); err != nil {
		return 1, err
	}
	code := m.Run()
	discardMachine()
	fmt.Printf("%d boots, %v of CPU\n", shared.boots, shared.cpu.Round(time.Second))
	return code, nil
}

func discardMachine() {
	if shared.qemu != nil {
		shared.qemu.kill()
		shared.qemu = nil
	}
}

// buildPayload writes the disk that the guest sees at /payload.
func buildPayload(dir string) error {
	payload := filepath.Join(dir, "payload")
	in := func(name string) string { return filepath.Join(payload, name) }
	if err := os.Mkdir(payload, 0o755); err != nil {
		return err
	}

	busybox, err := image.Busybox("")
	if err != nil {
		return err
	}
	blob := make([]byte, 1<<20)
	rand.Read(blob)
	err = errors.Join(
		os.WriteFile(in("blob"), blob, 0o644),
		image.WriteArchive(in("test.tar"), busybox.With(testImage, image.File{Path: "bin/serve", Mode: 0o755, Data: []byte(serveScript)})),
		image.WriteArchive(in("imported.tar"), busybox.With(importedImage, image.File{Path: "blob", Mode: 0o644, Data: blob})),
	)
	if err != nil {
		return err
	}

	for _, command := range [][]string{
		{"../../deploy/debian/build.sh", *binary, "v1.0.0", in("package")},
		{"../../deploy/debian/build.sh", *binary, "v1.0.0-1-gabcdef0", in("upgrade")},
		{"install", "-D", *binary, in("clone/bin/podherd")},
		{"sh", "-c", `cd ../.. && cp -r --parents Makefile deploy test/*.mk test/*/*.mk test/releases.txt test/vm/image.sh "$0"`, in("clone")},
		{"install", filepath.Join(filepath.Dir(*imageDir), "registry"), in("registry")},
		{"mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", payload, filepath.Join(dir, "payload.raw"), "1G"},
	} {
		if err := onHost(command...); err != nil {
			return err
		}
	}
	return nil
}

func onHost(command ...string) error {
	if out, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%q: %w\n%s", command, err, out)
	}
	return nil
}
