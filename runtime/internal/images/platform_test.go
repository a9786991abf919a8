package images

import (
	"fmt"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/containerd/platforms"
	imagespec "github.com/opencontainers/image-spec/specs-go/v1"
)

var (
	binfmt = fstest.MapFS{"qemu-riscv64": {Data: []byte("enabled\n")}, "qemu-s390x": {Data: []byte("disabled\n")}}
	pc     = machine{platforms.MustParse("linux/amd64"), []string{"v2", "v3"}, binfmt}
	pi     = machine{platforms.MustParse("linux/arm/v6"), nil, binfmt}
)

func TestWhichLoneImagesRun(t *testing.T) {
	for _, c := range []struct {
		node   machine
		config imagespec.Platform
		want   string
	}{
		{pc, imagespec.Platform{}, ""},
		{pc, imagespec.Platform{Architecture: "x86_64"}, ""},
		{pc, imagespec.Platform{OS: "linux", Architecture: "amd64", Variant: "v2"}, ""},
		{pc, imagespec.Platform{OS: "linux", Architecture: "amd64", Variant: "v8", OSVersion: "6", OSFeatures: []string{"x"}}, ""},
		{pc, imagespec.Platform{OS: "linux", Architecture: "386"}, ""},
		{pc, imagespec.Platform{OS: "linux", Architecture: "riscv64"}, ""},
		{pi, imagespec.Platform{OS: "linux", Architecture: "arm"}, ""},
		{pc, imagespec.Platform{OS: "linux", Architecture: "s390x"}, "linux/s390x, and this node is linux/amd64"},
		{pc, imagespec.Platform{OS: "windows", Architecture: "amd64"}, "windows/amd64, and this node is linux/amd64"},
		{pi, imagespec.Platform{OS: "linux", Architecture: "arm64", Variant: "v8"}, "linux/arm64/v8, and this node is linux/arm/v6"},
	} {
		if err := c.node.checkConfig(c.config); c.want == "" && err != nil || c.want != "" && fmt.Sprint(err) != "image is for "+c.want {
			t.Errorf("%+v: got %v, want %q", c.config, err, c.want)
		}
	}
}

func TestTheChoiceFromAnIndex(t *testing.T) {
	best := []string{"linux/amd64", "linux/386", "linux/amd64/v2", "linux/amd64/v3"}
	for i, a := range best {
		for _, b := range best[i+1:] {
			if a, b := platforms.MustParse(a), platforms.MustParse(b); !pc.Less(a, b) || pc.Less(b, a) {
				t.Errorf("%v does not come before %v", a, b)
			}
		}
	}
	for _, name := range append(best, "linux/amd64/v4", "linux/arm64", "windows/amd64/v2") {
		if got := pc.Match(platforms.MustParse(name)); got != slices.Contains(best, name) {
			t.Errorf("%s matches: %v", name, got)
		}
	}
}
