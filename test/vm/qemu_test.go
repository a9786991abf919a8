//go:build vm

package vm

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// qemu is one boot of the machine. It ends when the guest powers off or reboots.
type qemu struct {
	process *os.Process
	exited  chan struct{}

	agent   net.Conn
	replies *json.Decoder
	lastID  int
}

// All but the first line spare an emulated machine work that no test depends on.
const kernelFlags = "root=/dev/vda rw console=ttyS0 loglevel=4 panic=-1 no_timer_check " +
	"mitigations=off cryptomgr.notests tsc=reliable norandmaps nokaslr randomize_kstack_offset=off " +
	"init_on_alloc=0 transparent_hugepage=never audit=0 systemd.show_status=error"

// size is a machine's memory, and how many pages of 2 MiB it sets aside from that.
type size struct{ mebibytes, hugePages int }

var usualSize = size{mebibytes: 1536, hugePages: 4}

// accelerator asks for hardware support as well as /dev/kvm: some cloud machines offer a KVM
// without it, on which an ordinary kernel hangs before its first word.
func accelerator() string {
	cpu, _ := os.ReadFile("/proc/cpuinfo")
	if regexp.MustCompile(`\b(vmx|svm)\b`).Match(cpu) && unix.Access("/dev/kvm", unix.R_OK|unix.W_OK) == nil {
		return "kvm"
	}
	return "tcg"
}

// startQEMU boots dir/disk.raw, and returns once the guest agent answers.
func startQEMU(dir string) (*qemu, error) {
	output, err := os.Create(filepath.Join(dir, "console.log"))
	if err != nil {
		return nil, err
	}
	defer output.Close()

	cmd := exec.Command("qemu-system-x86_64",
		"-accel", accelerator(), "-smp", strconv.Itoa(*cpus), "-m", strconv.Itoa(shared.size.mebibytes),
		"-nodefaults", "-nic", shared.nic, "-display", "none", "-serial", "stdio", "-no-reboot",
		"-kernel", filepath.Join(*imageDir, "vmlinuz"), "-initrd", filepath.Join(*imageDir, "initrd"),
		"-append", kernelFlags+" hugepages="+strconv.Itoa(shared.size.hugePages),
		// What the guest has sent to a raw disk is in the host's cache, so it survives the end of QEMU.
		"-drive", "file=disk.raw,format=raw,if=virtio,cache=unsafe",
		"-drive", "file=payload.raw,format=raw,if=virtio,readonly=on",
		"-device", "virtio-rng", "-device", "virtio-serial",
		"-chardev", "socket,id=agent,path=agent.sock,server=on,wait=off",
		"-device", "virtserialport,chardev=agent,name=org.qemu.guest_agent.0",
	)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	q := &qemu{process: cmd.Process, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // the console says why
		shared.boots++
		shared.cpu += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
		close(q.exited)
	}()
	if err := q.connect(filepath.Join(dir, "agent.sock")); err != nil {
		q.kill()
		return nil, err
	}
	return q, nil
}

func (q *qemu) connect(socket string) error {
	for {
		var err error
		if q.agent, err = net.Dial("unix", socket); err == nil {
			break
		}
		select {
		case <-q.exited:
			return errors.New("QEMU ended at once")
		case <-time.After(50 * time.Millisecond):
		}
	}
	q.replies = json.NewDecoder(q.agent)
	// QEMU holds the request until the guest agent opens its port.
	_, err := call[struct{}](q, "guest-ping", struct{}{})
	return err
}

// kill cuts the power: whatever the guest has only in memory is lost.
func (q *qemu) kill() {
	_ = q.process.Kill() // it may have ended by itself
	<-q.exited
	if q.agent != nil {
		q.agent.Close()
	}
}

// call sends one command to the guest agent.
func call[Result, Arguments any](q *qemu, command string, arguments Arguments) (Result, error) {
	q.lastID++
	request := struct {
		ID        int       `json:"id"`
		Execute   string    `json:"execute"`
		Arguments Arguments `json:"arguments"`
	}{q.lastID, command, arguments}
	var reply struct {
		ID     int
		Return Result
		Error  *struct{ Desc string }
	}
	err := q.agent.SetDeadline(time.Now().Add(*waitTimeout))
	if err == nil {
		err = json.NewEncoder(q.agent).Encode(request)
	}
	if err == nil {
		err = q.replies.Decode(&reply)
	}
	switch {
	case err != nil:
		return reply.Return, fmt.Errorf("%s: %w", command, err)
	case reply.Error != nil:
		return reply.Return, fmt.Errorf("%s: %s", command, reply.Error.Desc)
	case reply.ID != request.ID:
		return reply.Return, fmt.Errorf("%s: got the reply to request %d, not %d", command, reply.ID, request.ID)
	}
	return reply.Return, nil
}

type guestProcess struct {
	PID int `json:"pid"`
}

// spawn starts a shell script in the guest. The script stops at its first failing command.
func (q *qemu) spawn(script string, stdin []byte) (guestProcess, error) {
	return call[guestProcess](q, "guest-exec", struct {
		Path    string   `json:"path"`
		Args    []string `json:"arg"`
		Input   []byte   `json:"input-data,omitempty"`
		Capture bool     `json:"capture-output"`
	}{"/bin/sh", []string{"-ec", script}, stdin, true})
}

// run returns the script's standard output. If the script fails, the error holds its standard error.
func (q *qemu) run(script string, stdin []byte) (string, error) {
	if *commands {
		defer func(began time.Time) { log.Printf("%5.1fs %.100q", time.Since(began).Seconds(), script) }(time.Now())
	}
	process, err := q.spawn(script, stdin)
	if err != nil {
		return "", err
	}
	type status struct {
		Exited   bool
		ExitCode int
		Signal   int
		Stdout   []byte `json:"out-data"`
		Stderr   []byte `json:"err-data"`
	}
	for began := time.Now(); time.Since(began) < *waitTimeout; {
		time.Sleep(min(20*time.Millisecond+time.Since(began)/4, 500*time.Millisecond))
		s, err := call[status](q, "guest-exec-status", process)
		switch {
		case err != nil:
			return "", err
		case !s.Exited:
		case s.Signal != 0:
			return string(s.Stdout), fmt.Errorf("signal %d: %s", s.Signal, s.Stderr)
		case s.ExitCode != 0:
			return string(s.Stdout), fmt.Errorf("exit code %d: %s", s.ExitCode, s.Stderr)
		default:
			return string(s.Stdout), nil
		}
	}
	return "", fmt.Errorf("still running after %v", *waitTimeout)
}
