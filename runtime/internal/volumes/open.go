package volumes

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"podherd/internal/deadline"
	"podherd/runtime/internal/podconfig"
)

var errNotRegular = errors.New("it is not a plain file")

// OpenFile is [os.OpenFile] for a file that a container can reach. Where that
// would wait, for a lease or for the other end of a FIFO, this fails at once.
func OpenFile(path string, flag int, mode fs.FileMode) (*os.File, error) {
	return onlyRegular(os.OpenFile(path, flag|unix.O_NONBLOCK, mode))
}

func onlyRegular(file *os.File, err error) (*os.File, error) {
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = &fs.PathError{Op: "open", Path: file.Name(), Err: errNotRegular}
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Open is the [podconfig.Opener] of the pod's volumes. It reads the file at once, as far as an env file may go.
func (s Set) Open(name, path string) (io.ReadCloser, error) {
	volume, err := s.Named(name)
	if err != nil {
		return nil, err
	}
	var data []byte
	if err := deadline.At(filepath.Join(s.Path(volume), path)).Run(context.Background(), func(deadline.Step) (err error) {
		data, err = readInside(s.Path(volume), path, podconfig.MaxEnvFileSize+1)
		return err
	}); err != nil {
		return nil, err
	}
	return io.NopCloser(bytes.NewReader(data)), nil
}

func readInside(volume, path string, limit int64) ([]byte, error) {
	fd, stat, err := openInside(volume, path, false)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Close(fd) }()
	if stat.Mode&unix.S_IFMT != unix.S_IFREG { // before the open, which a device would notice
		return nil, errNotRegular
	}
	file, err := OpenFile(fdPath(fd), os.O_RDONLY, 0)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, errors.New("a process holds a lease on it")
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(io.LimitReader(file, limit))
}
