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
	// timestampResolution is more than a tick of the clock that stamps files. A file read
	// within it can change again and keep its stamp.
	timestampResolution = 50 * time.Millisecond
	// quietPeriod is how long a file must be unchanged where the kernel cannot say who has it open.
	quietPeriod = time.Second
)

var errBusy = errors.New("still being written")

// cachedFile is a file's content as last read.
type cachedFile struct {
	scanResult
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

// parseIfChanged parses content, unless the last scan found the same.
func parseIfChanged(namespace, name string, data []byte, last scanResult) scanResult {
	sum := sha256.Sum256(data)
	digest := hex.EncodeToString(sum[:])
	if digest == last.digest {
		return last
	}
	return scanResult{digest: digest, content: manifest.ParseIn(namespace, name, data)}
}

// readBounded reads enough of a file for Parse to accept or refuse it.
func readBounded(r io.Reader) ([]byte, error) {
	return io.ReadAll(io.LimitReader(r, manifest.MaxBytes+1))
}

// readWhole reads a regular file. With checkWriters, it returns errBusy instead of
// content that may be half-written; finished says that a writer was seen to end.
func readWhole(name string, checkWriters, finished bool) ([]byte, stamp, error) {
	// The file may have become a FIFO since it was looked at.
	file, err := os.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if errors.Is(err, unix.EWOULDBLOCK) && checkWriters {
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
	if err != nil || !checkWriters {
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
	case !known && !finished && age < quietPeriod:
		return nil, stamp{}, errBusy
	case len(data) == 0 && age < removalDelay: // created, and not yet opened by its writer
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
