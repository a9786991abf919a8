package node

import (
	"bytes"
	"encoding/binary"
	"io/fs"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// WatchWrites returns a function that lists the paths on the node's disks that were written to, made or
// removed since its last call. It also sees files that have no name, and leaves out what is mounted from memory.
func (n *Node) WatchWrites() func() []string {
	n.Helper()
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	n.Must(err)
	n.Cleanup(func() { _ = unix.Close(fd) })
	const changes = unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_CLOSE_WRITE | unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE
	folders := map[int]string{}
	for _, root := range []string{"/var/lib", "/var/log", "/etc/podherd", "/etc/cni"} {
		var disk unix.Stat_t
		n.Must(unix.Stat(root, &disk))
		n.Must(filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			var own unix.Stat_t
			if err != nil || !entry.IsDir() {
				return nil // removed meanwhile
			} else if unix.Stat(path, &own) != nil || own.Dev != disk.Dev {
				return fs.SkipDir
			}
			watch, err := unix.InotifyAddWatch(fd, path, changes)
			if folders[watch] = path; err == unix.ENOENT {
				return nil
			}
			return err
		}))
	}
	return func() (paths []string) {
		buffer := make([]byte, 1<<16)
		for size, _ := unix.Read(fd, buffer); size > 0; size, _ = unix.Read(fd, buffer) {
			for rest := buffer[:size]; len(rest) > 0; {
				watch, end := int(int32(binary.NativeEndian.Uint32(rest))), unix.SizeofInotifyEvent+binary.NativeEndian.Uint32(rest[12:])
				paths = append(paths, folders[watch]+"/"+string(bytes.TrimRight(rest[unix.SizeofInotifyEvent:end], "\x00")))
				rest = rest[end:]
			}
		}
		slices.Sort(paths)
		return slices.Compact(paths)
	}
}
