// Package image builds container images for tests from local files, so that no
// test needs a registry. Start with Busybox, then WriteArchive or Registry.
package image

import (
	"archive/tar"
	"bytes"
	"cmp"
	_ "crypto/sha256" // go-digest does not link its own hash
	"debug/elf"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

// An Image has one layer, or with Base, two.
type Image struct {
	Name    string // in full, such as "docker.io/library/busybox:1"
	Config  oci.ImageConfig
	Files   []File
	Base    []File // a layer below Files
	Arch    string // this machine's, if empty
	Variant string
	// ListedAs is what an index says of the image, if that is not what its config says.
	ListedAs *oci.Platform
}

// A File is a symbolic link if Link is set, and a folder if Path ends in a slash.
type File struct {
	Path string // with no leading slash
	Mode int64
	Data []byte
	Link string
}

// Busybox returns an image that holds the static busybox found on PATH, and
// the users root and nobody.
func Busybox(name string) (Image, error) {
	path, err := exec.LookPath("busybox")
	if err != nil {
		return Image{}, fmt.Errorf("%w; deploy/setup.sh test installs it", err)
	}
	program, err := os.ReadFile(path)
	if err != nil {
		return Image{}, err
	}
	header, err := elf.NewFile(bytes.NewReader(program))
	if err != nil {
		return Image{}, fmt.Errorf("read %s: %w", path, err)
	}
	if header.Section(".interp") != nil {
		return Image{}, fmt.Errorf("%s is not static; deploy/setup.sh test puts a static one in .cache/bin", path)
	}
	applets, err := exec.Command(path, "--list").Output()
	if err != nil {
		return Image{}, fmt.Errorf("list the applets of %s: %w", path, err)
	}
	files := []File{
		{Path: "bin/", Mode: 0o755},
		{Path: "etc/", Mode: 0o755},
		{Path: "tmp/", Mode: 0o1777},
		{Path: "etc/passwd", Mode: 0o644, Data: []byte("root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n")},
		{Path: "etc/group", Mode: 0o644, Data: []byte("root:x:0:\nnogroup:x:65534:\n")},
		{Path: "bin/busybox", Mode: 0o755, Data: program},
	}
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			files = append(files, File{Path: "bin/" + applet, Mode: 0o777, Link: "busybox"})
		}
	}
	return Image{Name: name, Config: oci.ImageConfig{Env: []string{"PATH=/bin"}, Cmd: []string{"sh"}}, Files: files}, nil
}

// With returns a copy of the image under another name, with more files.
func (i Image) With(name string, files ...File) Image {
	i.Name, i.Files = name, slices.Concat(i.Files, files)
	return i
}

func (i Image) platform() oci.Platform {
	return oci.Platform{OS: "linux", Architecture: cmp.Or(i.Arch, runtime.GOARCH), Variant: i.Variant}
}

// WriteArchive writes the images as one OCI archive, which the agent's
// --images folder and `ctr images import` both take.
func WriteArchive(path string, images ...Image) error {
	store := blobs{}
	index := oci.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: oci.MediaTypeImageIndex}
	for _, image := range images {
		manifest, err := store.addImage(image)
		if err != nil {
			return err
		}
		manifest.Annotations = map[string]string{"io.containerd.image.name": image.Name}
		index.Manifests = append(index.Manifests, manifest)
	}
	indexJSON, err := json.Marshal(index)
	if err != nil {
		return err
	}
	files := []File{
		{Path: oci.ImageLayoutFile, Mode: 0o644, Data: []byte(`{"imageLayoutVersion":"1.0.0"}`)},
		{Path: oci.ImageIndexFile, Mode: 0o644, Data: indexJSON},
	}
	for _, sum := range slices.Sorted(maps.Keys(store)) {
		files = append(files, File{Path: "blobs/sha256/" + sum.Encoded(), Mode: 0o644, Data: store[sum].data})
	}
	archive, err := pack(files)
	if err != nil {
		return err
	}
	return os.WriteFile(path, archive, 0o644)
}

type blob struct {
	mediaType string
	data      []byte
}

type blobs map[digest.Digest]blob

func (b blobs) add(mediaType string, data []byte) oci.Descriptor {
	sum := digest.FromBytes(data)
	b[sum] = blob{mediaType, data}
	return oci.Descriptor{MediaType: mediaType, Digest: sum, Size: int64(len(data))}
}

// addImage returns the descriptor of the image's manifest.
func (b blobs) addImage(image Image) (oci.Descriptor, error) {
	var layers []oci.Descriptor
	var sums []digest.Digest
	for i, files := range [][]File{image.Base, image.Files} {
		if i == 0 && len(files) == 0 {
			continue
		}
		packed, err := pack(files)
		if err != nil {
			return oci.Descriptor{}, fmt.Errorf("pack %s: %w", image.Name, err)
		}
		layer := b.add(oci.MediaTypeImageLayer, packed)
		layers, sums = append(layers, layer), append(sums, layer.Digest)
	}
	config, err := json.Marshal(oci.Image{
		Platform: image.platform(),
		Config:   image.Config,
		RootFS:   oci.RootFS{Type: "layers", DiffIDs: sums},
	})
	if err != nil {
		return oci.Descriptor{}, err
	}
	manifest, err := json.Marshal(oci.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2},
		MediaType: oci.MediaTypeImageManifest,
		Config:    b.add(oci.MediaTypeImageConfig, config),
		Layers:    layers,
	})
	if err != nil {
		return oci.Descriptor{}, err
	}
	return b.add(oci.MediaTypeImageManifest, manifest), nil
}

func pack(files []File) ([]byte, error) {
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	for _, file := range files {
		header := tar.Header{Typeflag: tar.TypeReg, Name: file.Path, Mode: file.Mode, Size: int64(len(file.Data))}
		switch {
		case file.Link != "":
			header.Typeflag, header.Linkname = tar.TypeSymlink, file.Link
		case strings.HasSuffix(file.Path, "/"):
			header.Typeflag = tar.TypeDir
		}
		if err := w.WriteHeader(&header); err != nil {
			return nil, err
		}
		if _, err := w.Write(file.Data); err != nil {
			return nil, err
		}
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	return packed.Bytes(), nil
}
