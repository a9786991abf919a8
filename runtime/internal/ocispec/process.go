package ocispec

import (
	"errors"
	"slices"
	"strings"

	imagespec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/opencontainers/runtime-spec/specs-go"
	v1 "k8s.io/api/core/v1"

	"podherd/runtime/internal/podconfig"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// processEnv lets the manifest override the image, and the image the defaults.
func processEnv(in Input) []string {
	defaults := []string{"PATH=" + defaultPath, "HOSTNAME=" + in.Hostname}
	if in.Container.TTY {
		defaults = append(defaults, "TERM=xterm")
	}
	var env podconfig.Env
	for _, entry := range slices.Concat(defaults, in.Image.Env, in.Env.List()) {
		if name, value, ok := strings.Cut(entry, "="); ok {
			env.Set(name, value)
		}
	}
	return env.List()
}

func processArgs(c *v1.Container, image imagespec.ImageConfig, env *podconfig.Env) ([]string, error) {
	args, err := env.Expand(slices.Concat(c.Command, c.Args)...)
	if err != nil {
		return nil, err
	}
	if len(c.Command) == 0 && !slices.Equal(image.Entrypoint, []string{""}) {
		args = slices.Concat(image.Entrypoint, args)
	}
	if len(c.Command)+len(c.Args) == 0 {
		args = append(args, image.Cmd...)
	}
	if len(args) == 0 {
		return nil, errors.New("no command specified")
	}
	return args, nil
}

// maxSoftOpenFiles spares the programs that close, or allocate for, every possible descriptor.
const maxSoftOpenFiles = 1 << 20

// rlimits raises the soft limit on open files. Under containerd 2's unit a container would inherit 1,024.
func rlimits(maxOpenFiles uint64) []specs.POSIXRlimit {
	if maxOpenFiles == 0 {
		return nil
	}
	return []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: min(maxOpenFiles, maxSoftOpenFiles), Hard: maxOpenFiles}}
}
