package cgroup

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	// movePause is shorter than any RCU grace period on a kernel that ticks 250 times a second.
	movePause = 4 * time.Millisecond
	// maxMoveWait ends the moves for a start that is slow for other reasons.
	maxMoveWait = 100 * time.Millisecond
)

// Moves takes a wait out of a container's start. Before the kernel moves a process into a cgroup it waits for
// an RCU grace period, 10 to 20 ms, unless it has just moved another. So while the OCI runtime is being
// launched, the agent moves itself to the cgroup that it is in, which changes nothing and has that wait early.
type Moves struct {
	mu       sync.Mutex
	expected int
	until    time.Time
	moving   bool
}

// Expect says that a process will soon be moved. It does not block. Call done when that is over.
func (m *Moves) Expect(d Driver) (done func()) { return m.expect(d.moveInPlace) }

func (m *Moves) expect(move func()) (done func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.expected, m.until = m.expected+1, time.Now().Add(maxMoveWait)
	if !m.moving {
		m.moving = true
		go m.run(move)
	}
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.expected--
	}
}

func (m *Moves) run(move func()) {
	for m.goesOn() {
		move()
		time.Sleep(movePause)
	}
}

func (m *Moves) goesOn() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.moving = m.expected > 0 && time.Now().Before(m.until)
	return m.moving
}

// moveInPlace may fail: the start then only takes longer.
func (d Driver) moveInPlace() {
	membership, _ := os.ReadFile("/proc/self/cgroup")
	if path, found := ownPath(string(membership), d.V2); found {
		if file, err := os.OpenFile(filepath.Join(d.dir("pids", path), "cgroup.procs"), os.O_WRONLY, 0); err == nil {
			_, _ = file.WriteString(strconv.Itoa(os.Getpid()))
			_ = file.Close()
		}
	}
}

// ownPath finds the agent's cgroup in the text of /proc/self/cgroup: on v1, that of the pids controller.
func ownPath(membership string, v2 bool) (path string, found bool) {
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) == 3 && (v2 && fields[1] == "" || !v2 && fields[1] == "pids") {
			return fields[2], !strings.HasPrefix(fields[2], "/..") // outside its cgroup namespace
		}
	}
	return "", false
}
