// Package store keeps the agent's state on disk. Read [Store] first.
//
// A pod has two files of one format. The live one, in the run folder, is
// replaced at every change and never synced. The durable one is synced, and
// written only at the changes that must survive a power cut. Calls block on the disk.
package store

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/state"
)

// Config says where the state is.
type Config struct {
	StateDir, RunDir string
	// Containerd names the daemon and namespace that hold the pods.
	Containerd string
	Logger     *slog.Logger
}

// Store belongs to one agent at a time. It is safe for concurrent use on different pods.
type Store struct {
	cfg    Config
	bootID string
	locks  []*os.File
	// unreadable does not change after Open.
	unreadable map[types.UID]error
	undeleted  sync.Map // by UID
}

// Open locks the state and returns the pods in it. It refuses, and leaves
// untouched, state that is in use, in a newer format, or about another containerd.
func Open(cfg Config) (*Store, []Saved, error) {
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, nil, fmt.Errorf("read the boot ID: %w", err)
	}
	s := &Store{cfg: cfg, bootID: strings.TrimSpace(string(bootID)), unreadable: map[types.UID]error{}}
	pods, err := s.open()
	if err != nil {
		s.Close()
		return nil, nil, err
	}
	return s, pods, nil
}

func (s *Store) open() ([]Saved, error) {
	// The run folder is open to all so that a group can be given the socket in it.
	if err := errors.Join(os.MkdirAll(s.cfg.StateDir, 0o700), os.MkdirAll(s.cfg.RunDir, 0o755)); err != nil {
		return nil, err
	}
	for _, dir := range []string{s.cfg.StateDir, s.cfg.RunDir} {
		if err := s.lock(dir); err != nil {
			return nil, err
		}
	}
	nodePath := filepath.Join(s.cfg.StateDir, "node.json")
	node, nodeErr := state.ReadJSON[nodeFile](nodePath)
	if errors.Is(nodeErr, state.ErrNewer) {
		return nil, nodeErr
	}
	files, err := s.readPods()
	if err != nil {
		return nil, err
	}
	if node.Containerd != "" && node.Containerd != s.cfg.Containerd && len(files) > 0 {
		return nil, fmt.Errorf("the pods in %s belong to %s, not to %s; start the agent as before and remove their manifests first",
			s.cfg.StateDir, node.Containerd, s.cfg.Containerd)
	}
	if state.Unreadable(nodeErr) {
		s.cfg.Logger.Warn("cannot check which containerd holds the pods", "reason", nodeErr)
	} else if now := (nodeFile{Format: state.Format, Containerd: s.cfg.Containerd}); node != now {
		if err := state.WriteJSON(state.Write, nodePath, now); err != nil && node.Containerd != "" {
			return nil, err // new pods would seem to belong to the other containerd
		} else if err != nil {
			s.cfg.Logger.Warn("cannot record which containerd holds the pods; the next start of the agent will", "reason", err)
		}
	}
	return s.recoverPods(files), nil
}

type nodeFile struct {
	Format     int    `json:"format"`
	Containerd string `json:"containerd"`
}

// lock holds the folder itself, which needs no room on the disk.
func (s *Store) lock(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	s.locks = append(s.locks, file)
	// The kernel may still be closing the files of an agent that was killed.
	for deadline := time.Now().Add(time.Second); ; time.Sleep(20 * time.Millisecond) {
		switch err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); {
		case err == nil:
			return nil
		case !errors.Is(err, syscall.EWOULDBLOCK):
			return fmt.Errorf("lock %s: %w", dir, err)
		case time.Now().After(deadline):
			return fmt.Errorf("another agent is using %s; stop it, or give this one its own --state-dir and --run-dir", dir)
		}
	}
}

// InUse reports whether an agent holds the state folder.
func InUse(stateDir string) bool {
	file, err := os.Open(stateDir)
	if err != nil {
		return false
	}
	defer file.Close()
	return errors.Is(syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}

// Close lets another agent open the state.
func (s *Store) Close() {
	for _, file := range s.locks {
		_ = file.Close()
	}
}

func (s *Store) drainFile() string { return filepath.Join(s.cfg.RunDir, "drained") }

// Drained reports whether the node was drained since it booted.
func (s *Store) Drained() bool {
	bootID, _ := os.ReadFile(s.drainFile())
	return string(bootID) == s.bootID
}

// SetDrained records a drain, or its end.
func (s *Store) SetDrained(drained bool) error {
	if drained {
		return state.Replace(s.drainFile(), []byte(s.bootID))
	}
	return state.Remove(s.drainFile())
}
