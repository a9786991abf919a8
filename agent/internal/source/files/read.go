package files

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"podherd/agent/internal/source/manifest"
)

const (
	// clockGrain is more than a tick of the clock that stamps files. A file read
	// within it can change again and keep its stamp.
	clockGrain = 50 * time.Millisecond
	// quiet is how long a file must rest where the kernel cannot say who has it open.
	quiet = time.Second
)

var errBusy = errors.New("still being written")

// reading is a file's content as last read.
type reading struct {
	sighting
	stamp   stamp
	trusted bool // the same stamp means the same content
}

type stamp struct {
	fileID
	size, modified, changedAt int64
}

func stampOf(info fs.FileInfo) stamp {
	return stamp{identify(info), info.Size(), info.ModTime().UnixNano(), info.Sys().(*syscall.Stat_t).Ctim.Nano()}
}

func (s stamp) changed() time.Time { return time.Unix(0, s.changedAt) }

// judge parses content, unless it is what was seen last.
func judge(name string, data []byte, last sighting) sighting {
	sum := sha256.Sum256(data)
	digest := hex.EncodeToString(sum[:])
	if digest == last.digest {
		return last
	}
	return sighting{digest: digest, content: manifest.Parse(name, data)}
}

// readBounded reads enough of a file for Parse to accept or refuse it.
func readBounded(r io.Reader) ([]byte, error) {
	return io.ReadAll(io.LimitReader(r, manifest.MaxBytes+1))
}

// readWhole reads a regular file. If careful, it returns errBusy instead of
// content that may be half-written; finished says that a writer was seen to end.
func readWhole(name string, careful, finished bool) ([]byte, stamp, error) {
	// The file may have become a FIFO since it was looked at.
	file, err := os.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if errors.Is(err, unix.EWOULDBLOCK) && careful {
		return nil, stamp{}, errBusy // a file server holds a lease for a client
	} else if err != nil {
		return nil, stamp{}, err
	}
	defer file.Close()
	before, err := file.Stat()
	if err != nil {
		return nil, stamp{}, err
	}
	if !before.Mode().IsRegular() {
		return nil, stamp{}, errors.New(notRegular)
	}
	data, err := readBounded(file)
	if err != nil || !careful {
		return data, stampOf(before), err
	}
	writing, known := hasWriter(int(file.Fd()))
	after, err := file.Stat()
	if err != nil {
		return nil, stamp{}, err
	}
	age := time.Since(stampOf(after).changed()).Abs()
	switch {
	case writing, stampOf(after) != stampOf(before):
		return nil, stamp{}, errBusy
	case !known && !finished && age < quiet:
		return nil, stamp{}, errBusy
	case len(data) == 0 && age < doubt: // created, and not yet opened by its writer
		return nil, stamp{}, errBusy
	}
	return data, stampOf(after), nil
}

// hasWriter asks for a read lease, which the kernel grants only while nobody
// has the file open for writing, and gives it back at once.
func hasWriter(fd int) (writing, known bool) {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK) // closing the file also ends it
		return false, true
	}
	var disk unix.Statfs_t
	if !errors.Is(err, unix.EAGAIN) || unix.Fstatfs(fd, &disk) != nil {
		return false, false
	}
	switch uint32(disk.Type) {
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC:
		return false, false // these also say EAGAIN when the server grants no lease
	}
	return true, true
}
