//go:build root && cluster

package conformance

import (
	"os/exec"

	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"podherd/test/internal/image"
	"podherd/test/internal/node"
)

const e2eImages = "registry.k8s.io/e2e-test-images/"

// A standIn replaces images that upstream's tests name. It is a layer on top of busybox.
type standIn struct {
	names  []string
	config oci.ImageConfig
	files  []image.File
}

func standIns(n *node.Node) []standIn {
	built := func(path string, mode int64, name string) image.File {
		return file(path, mode, n.ReadFile(workDir+"/"+name))
	}
	// As PID 1, a program ignores the signals that it does not handle.
	const untilStopped = "trap 'exit 0' TERM INT\nwhile :; do sleep 3600 & wait; done\n"
	return []standIn{
		{names: []string{e2eImages + "busybox:1.37.0-1"}, config: oci.ImageConfig{Cmd: []string{"sh"}}},
		{names: []string{e2eImages + "nonroot:1.4"}, config: oci.ImageConfig{Cmd: []string{"sh"}, User: "1234"}},
		{
			names:  []string{e2eImages + "jessie-dnsutils:1.7"},
			config: oci.ImageConfig{Cmd: []string{"sh"}},
			files:  hostPrograms(n, map[string]string{"/usr/bin/dig": "dig", "/usr/bin/getent": "getent"}),
		},
		{
			names:  []string{e2eImages + "nonewprivs:1.3"},
			config: oci.ImageConfig{Cmd: []string{"/usr/local/bin/nnp"}},
			files:  []image.File{built("usr/local/bin/nnp", 0o4755, "nonewprivs")},
		},
		{
			names:  []string{"registry.k8s.io/pause:3.10.1"},
			config: oci.ImageConfig{Entrypoint: []string{"/pause"}, User: "65535:65535"},
			files:  []image.File{file("pause", 0o755, "#!/bin/sh\n"+untilStopped)},
		},
		{
			names: []string{
				e2eImages + "httpd:2.4.38-4", e2eImages + "httpd:2.4.39-4", e2eImages + "nginx:1.14-4", e2eImages + "nginx:1.15-4",
				e2eImages + "kitten:1.7", e2eImages + "nautilus:1.7",
			},
			config: oci.ImageConfig{Cmd: []string{"sh", "-c", "httpd -h /usr/local/apache2/htdocs || exit\n" + untilStopped}},
			// The tests of StatefulSets move this file away to fail a probe.
			files: []image.File{file("usr/local/apache2/htdocs/index.html", 0o644, "It works!\n")},
		},
		{
			names:  []string{e2eImages + "agnhost:2.56"},
			config: oci.ImageConfig{Entrypoint: []string{"/agnhost"}, Cmd: []string{"pause"}},
			files: append(
				hostPrograms(n, map[string]string{
					"/bin/sh":   "bash", // busybox's shell prefers its own nc, which lacks flags that the tests use
					"/bin/bash": "bash", "/usr/bin/nc": "nc.openbsd", "/usr/bin/curl": "curl", "/usr/bin/dig": "dig", "/usr/bin/getent": "getent",
				}),
				built("agnhost", 0o755, "agnhost"),
				built("localhost.crt", 0o644, "localhost.crt"),
				built("localhost.key", 0o644, "localhost.key"),
				image.File{Path: "agnhost-2", Mode: 0o777, Link: "agnhost"},
				file("root/", 0o700, ""), file("uploads/", 0o755, ""), file("var/run/", 0o755, ""),
				file("etc/passwd", 0o644, "root:x:0:0::/root:/bin/sh\nuser-defined-in-image:x:1000:1000::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n"),
				file("etc/group", 0o644, "root:x:0:\nuser-defined-in-image:x:1000:\ngroup-defined-in-image:x:50000:user-defined-in-image\nnogroup:x:65534:\n"),
			),
		},
	}
}

func file(path string, mode int64, text string) image.File {
	return image.File{Path: path, Mode: mode, Data: []byte(text)}
}

// hostPrograms takes the name of a program on PATH for each path in the image.
func hostPrograms(n *node.Node, names map[string]string) []image.File {
	sources := map[string]string{}
	for path, name := range names {
		source, err := exec.LookPath(name)
		if err != nil {
			n.Fatalf("%v; the images need Debian's bash, curl, netcat-openbsd and bind9-dnsutils", err)
		}
		sources[path] = source
	}
	files, err := image.Programs(sources)
	n.Must(err)
	return files
}

// addStandIns returns the names of the images.
func addStandIns(n *node.Node) (names []string) {
	busybox, err := image.Busybox("")
	n.Must(err)
	for _, s := range standIns(n) {
		s.config.Env = []string{"PATH=/usr/local/bin:/usr/bin:/bin"}
		var images []image.Image
		for _, name := range s.names {
			images = append(images, image.Image{Name: name, Config: s.config, Base: busybox.Files, Files: s.files})
		}
		n.AddImages(images...)
		names = append(names, s.names...)
	}
	return names
}
