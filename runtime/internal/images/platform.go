package images

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/containerd/platforms"
	imagespec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sys/cpu"
)

// machine says which images a node can run. As a platforms.MatchComparer it chooses from an index.
type machine struct {
	platform imagespec.Platform
	levels   []string // the variants of amd64 that the CPU has, above the first
	binfmt   fs.FS
}

func thisMachine() machine {
	m := machine{platform: platforms.DefaultSpec(), binfmt: os.DirFS("/proc/sys/fs/binfmt_misc")}
	x := &cpu.X86
	for i, has := range []bool{
		x.HasCX16 && x.HasPOPCNT && x.HasSSSE3 && x.HasSSE41 && x.HasSSE42,
		x.HasAVX2 && x.HasBMI1 && x.HasBMI2 && x.HasFMA,
		x.HasAVX512F && x.HasAVX512BW && x.HasAVX512CD && x.HasAVX512DQ && x.HasAVX512VL,
	} {
		if !has {
			break
		}
		m.levels = append(m.levels, fmt.Sprint("v", i+2))
	}
	return m
}

// Match takes what containerd takes, and the higher levels of amd64 that the CPU has.
func (m machine) Match(p imagespec.Platform) bool {
	p = platforms.Normalize(p)
	if p.Architecture == "amd64" && slices.Contains(m.levels, p.Variant) {
		p.Variant = ""
	}
	return platforms.Only(m.platform).Match(p)
}

// Less puts containerd's choices first, so that an index gives the image that the kubelet would run.
func (m machine) Less(a, b imagespec.Platform) bool {
	if usual := platforms.Only(m.platform); usual.Match(a) || usual.Match(b) {
		return usual.Less(a, b)
	}
	return a.Variant < b.Variant
}

// checkIndex names the platforms of an index that lacks this node's, and otherwise returns err.
func (m machine) checkIndex(index imagespec.Index, err error) error {
	var available []string
	for _, entry := range index.Manifests {
		if entry.Platform == nil || m.Match(*entry.Platform) {
			return err
		} else if entry.Platform.OS != "unknown" { // signatures and the like
			available = append(available, platforms.Format(*entry.Platform))
		}
	}
	return m.wrongPlatform(cmp.Or(strings.Join(available, ", "), "no platform"))
}

// checkConfig is for an image that no index gives a platform. containerd runs any such image, so this
// refuses only what would fail to start. Configs inside an index are often mislabelled, and variants everywhere.
func (m machine) checkConfig(config imagespec.Platform) error {
	p := platforms.Normalize(imagespec.Platform{OS: config.OS, Architecture: cmp.Or(config.Architecture, m.platform.Architecture)})
	if p.OS == m.platform.OS && (p.Architecture == m.platform.Architecture || m.Match(p) || m.emulates(p.Architecture)) {
		return nil
	}
	return m.wrongPlatform(platforms.Format(config))
}

// emulates reports whether the kernel hands an architecture's programs to QEMU.
func (m machine) emulates(architecture string) bool {
	qemuNames := map[string]string{"amd64": "x86_64", "386": "i386", "arm64": "aarch64", "loong64": "loongarch64", "mips64le": "mips64el"}
	entry, _ := fs.ReadFile(m.binfmt, "qemu-"+cmp.Or(qemuNames[architecture], architecture))
	return strings.HasPrefix(string(entry), "enabled")
}

func (m machine) wrongPlatform(available string) error {
	return fmt.Errorf("image is for %s, and this node is %s", available, platforms.Format(m.platform))
}

// importable chooses from an archive, where even a lone image is listed under its config's platform.
type importable struct{ machine }

func (i importable) Match(p imagespec.Platform) bool { return i.checkConfig(p) == nil }
