// Package stream moves the output of one container run from its two FIFOs
// into its log, so that the process doing it can be killed at any instruction
// and lose or repeat nothing.
//
// splice(2) moves bytes from a FIFO to the end of a spool file, so each byte
// is always in exactly one of the two. Before a batch of records is written,
// what it is made from is saved in the state file; the next process builds the same
// bytes again and writes those that are missing. Spooled bytes are then freed
// by punching a hole, so offsets into a spool only ever grow.
//
// Nothing waits for a FIFO, and everything may block on the disk. Nothing is
// synced: a Folder means nothing after a reboot. Read Folder, then Copier.
package stream

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// Names are a run's two outputs. An index into Names identifies one.
var Names = [2]string{"stdout", "stderr"}

// Run is one start of one container.
type Run struct {
	Namespace, Pod, UID, Container string
	Number                         int    // the restart count
	ID                             string // containerd's container ID
}

// Spec says whose output a folder carries, and where it goes.
type Spec struct {
	Run Run
	Log string
	// MaxSize is the size at which the log is rotated, and MaxFiles counts the live file too. Zero means the default.
	MaxSize  int64 `json:",omitempty"`
	MaxFiles int   `json:",omitempty"`
}

// Folder is the path of the directory that holds a run's FIFOs, spools, spec
// and state. It is all that the agent and the keeper share.
type Folder string

// State is the content of the state file. The file is written in full when it
// is made, so that updates need no free space. Each part has one writer and is
// updated by one write within a page, which a kill cannot leave half done.
type State struct {
	Attached bool  // the writers have connected, so end of file is real
	Removed  bool  // delete the folder once the log has ended
	Reported int64 // how much of Progress.Dropped the agent has reported
	Progress Progress
}

// Offsets of State's fields in the file.
const (
	attachedAt = 0
	removedAt  = 1
	reportedAt = 2
	progressAt = 10
)

// Progress is the keeper's part of State.
type Progress struct {
	Ended    bool
	Dropped  int64    // lines, in all
	Unlogged int64    // dropped lines that the log does not mention yet
	Offset   [2]int64 // in each spool, of the first byte not yet in the log
	Partial  [2]bool  // the output's last record is partial
	Batch    batch
}

// batch is a write to the log that may be under way.
type batch struct {
	Begun, Flush bool
	Output       uint8
	End          int64 // in the spool
	Time         int64
	LogSize      int64 // before the write
}

// Create makes a new folder in parent. One that a crash left half made has no Spec.
func Create(parent string, spec Spec) (Folder, error) {
	dir, err := os.MkdirTemp(parent, spec.Run.ID+".")
	if err != nil {
		return "", err
	}
	f := Folder(dir)
	for output := range Names {
		err = errors.Join(err, os.NewSyscallError("mkfifo", syscall.Mkfifo(f.FIFO(output), 0o600)), os.WriteFile(f.spool(output), nil, 0o600))
	}
	text, jsonErr := json.Marshal(spec)
	if err = errors.Join(err, jsonErr, os.WriteFile(f.file("state"), make([]byte, binary.Size(State{})), 0o600)); err == nil {
		err = os.WriteFile(f.file("spec.json"), text, 0o600)
	}
	if err != nil {
		return "", errors.Join(err, f.Delete())
	}
	return f, nil
}

// List returns the folders in parent.
func List(parent string) ([]Folder, error) {
	entries, err := os.ReadDir(parent)
	var folders []Folder
	for _, entry := range entries {
		if entry.IsDir() {
			folders = append(folders, Folder(filepath.Join(parent, entry.Name())))
		}
	}
	return folders, err
}

// Name identifies the folder within its parent.
func (f Folder) Name() string { return filepath.Base(string(f)) }

// FIFO is the path that the container's output is written to.
func (f Folder) FIFO(output int) string { return f.file(Names[output]) }

func (f Folder) spool(output int) string { return f.file(Names[output] + ".spool") }
func (f Folder) file(name string) string { return filepath.Join(string(f), name) }

// OpenFIFO returns a read end that Go's poller does not know, so that merely
// holding it wakes nobody.
func (f Folder) OpenFIFO(output int) (int, error) {
	fd, err := syscall.Open(f.FIFO(output), syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		return -1, &os.PathError{Op: "open", Path: f.FIFO(output), Err: err}
	}
	return fd, nil
}

// Spec reads what Create was given.
func (f Folder) Spec() (spec Spec, err error) {
	text, err := os.ReadFile(f.file("spec.json"))
	if err == nil && len(text) == 0 { // Create was interrupted
		err = os.ErrNotExist
	} else if err == nil {
		err = json.Unmarshal(text, &spec)
	}
	return spec, err
}

// State reads the state file.
func (f Folder) State() (state State, err error) {
	data, err := os.ReadFile(f.file("state"))
	if err != nil {
		return state, err
	}
	if _, err := binary.Decode(data, binary.LittleEndian, &state); err != nil {
		return state, &os.PathError{Op: "read", Path: f.file("state"), Err: io.ErrUnexpectedEOF}
	}
	if !state.Progress.isPossible() {
		return State{}, &os.PathError{Op: "read", Path: f.file("state"), Err: errors.New("its progress is garbled")}
	}
	return state, nil
}

func (p Progress) isPossible() bool {
	numbers := []int64{p.Dropped, p.Unlogged, p.Offset[0], p.Offset[1], p.Batch.End, p.Batch.LogSize}
	return int(p.Batch.Output) < len(Names) && slices.Min(numbers) >= 0 && slices.Max(numbers) < 1<<62
}

// MarkAttached sets State.Attached.
func (f Folder) MarkAttached() error { return f.set(attachedAt, []byte{1}) }

// MarkRemoved sets State.Removed.
func (f Folder) MarkRemoved() error { return f.set(removedAt, []byte{1}) }

// MarkReported sets State.Reported.
func (f Folder) MarkReported(lines int64) error {
	return f.set(reportedAt, binary.LittleEndian.AppendUint64(nil, uint64(lines))) //nolint:gosec // a count
}

func (f Folder) set(offset int64, value []byte) error {
	file, err := os.OpenFile(f.file("state"), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(value, offset)
	return errors.Join(err, file.Close())
}

// Delete removes the folder, with any output still in it.
func (f Folder) Delete() error { return os.RemoveAll(string(f)) }
