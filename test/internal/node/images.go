package node

import (
	"os"
	"path"

	"podherd/test/internal/image"
)

// DockerConfigDir is where the agent looks for config.json, so that it never reads the host's.
const DockerConfigDir = testDir + "/docker"

// Names of the stock images. Every node has the first.
const (
	BusyboxImage = "docker.io/library/busybox:1"
	ServerImage  = "docker.io/library/testserver:1"
)

// Busybox returns the image that most containers run. Beside busybox it has:
//
//	mark WORDS   add a line to the pod's trace
//	await NAME   wait until the test calls Pod.Set(NAME)
//	idle         wait for ever, but let traps run; use it as ". idle"
func (n *Node) Busybox() image.Image {
	n.Helper()
	base, err := image.Busybox(BusyboxImage)
	n.Must(err)
	script := func(name, body string) image.File {
		return image.File{Path: "bin/" + name, Mode: 0o755, Data: []byte("#!/bin/sh\n" + body + "\n")}
	}
	return base.With(BusyboxImage,
		script("mark", `read -r now _ </proc/uptime; echo "$now $*" >>`+TraceMount+"/"+traceFile),
		script("await", `until [ -e "`+TraceMount+`/$1" ]; do sleep 0.1; done`),
		script("idle", `while :; do sleep 3600 & wait; done`),
	)
}

// Server returns Busybox with the command testserver added.
func (n *Node) Server() image.Image {
	n.Helper()
	program := n.ReadFile(toolsDir + "/test/testserver")
	return n.Busybox().With(ServerImage, image.File{Path: "bin/testserver", Mode: 0o755, Data: []byte(program)})
}

// AddImages puts images where the agent imports them.
func (n *Node) AddImages(images ...image.Image) {
	n.Helper()
	n.Must(os.MkdirAll(n.root+ImageDir, 0o755))
	n.Must(image.WriteArchive(n.root+ImageDir+"/"+path.Base(images[0].Name)+".tar", images...))
}
