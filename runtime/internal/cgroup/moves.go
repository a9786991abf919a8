package cgroup

import (
	"io"
	"os"
	"path/filepath"
	"slices"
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
	expected []expectedMove // not empty while run runs
	// ownPath is known to lead to the agent's cgroup, whose members are costly to list. It belongs to run.
	ownPath string
}

type expectedMove struct {
	until    time.Time
	happened func() bool
}

// Expect says that a container's first process will soon be moved into its cgroup. It does not block.
func (m *Moves) Expect(d Driver, uid, id string) {
	if happened := func() bool { return d.hasProcess(uid, id) }; !happened() {
		m.expect(func() { m.moveInPlace(d) }, happened)
	}
}

func (m *Moves) expect(move func(), happened func() bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.expected = append(m.expected, expectedMove{time.Now().Add(maxMoveWait), happened}); len(m.expected) == 1 {
		go m.run(move)
	}
}

// run ends as early as it can: a move that comes too late has the wait again, and holds up all work on cgroups meanwhile.
func (m *Moves) run(move func()) {
	for goesOn := true; goesOn; {
		move()
		time.Sleep(movePause)
		m.mu.Lock()
		m.expected = slices.DeleteFunc(m.expected, func(e expectedMove) bool { return !time.Now().Before(e.until) || e.happened() })
		goesOn = len(m.expected) > 0
		m.mu.Unlock()
	}
}

func (d Driver) hasProcess(uid, id string) bool {
	return slices.ContainsFunc(d.containerNames(id), func(name string) bool {
		count, err := os.ReadFile(filepath.Join(d.dir("pids", d.podPath(uid)), name, "pids.current"))
		return err == nil && string(count) != "0\n"
	})
}

// moveInPlace may fail: the start then only takes longer.
func (m *Moves) moveInPlace(d Driver) {
	membership, _ := os.ReadFile("/proc/self/cgroup")
	path, found := ownPath(string(membership), d.V2)
	if !found {
		return
	}
	file, err := os.OpenFile(filepath.Join(d.dir("pids", path), "cgroup.procs"), os.O_RDWR, 0)
	if err != nil {
		return
	}
	defer file.Close()
	// In a cgroup namespace with another's mount, the path leads to some other cgroup.
	pid := strconv.Itoa(os.Getpid())
	if path != m.ownPath {
		if members, _ := io.ReadAll(file); !slices.Contains(strings.Fields(string(members)), pid) {
			return
		}
		m.ownPath = path
	}
	_, _ = file.WriteString(pid)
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
