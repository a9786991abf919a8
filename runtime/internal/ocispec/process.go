package ocispec

import (
	"errors"
	"slices"
	"strings"

	imagespec "github.com/opencontainers/image-spec/specs-go/v1"
	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
	"podherd/runtime/internal/podconfig"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

func processEnv(hostname string, image imagespec.ImageConfig, own *podconfig.Env) []string {
	var env podconfig.Env
	for _, entry := range slices.Concat([]string{"PATH=" + defaultPath, "HOSTNAME=" + hostname}, image.Env, own.List()) {
		if name, value, ok := strings.Cut(entry, "="); ok {
			env.Set(name, value)
		}
	}
	return env.List()
}

func arguments(c *v1.Container, image imagespec.ImageConfig, env *podconfig.Env) ([]string, error) {
	var args []string
	if len(c.Command) == 0 && !slices.Equal(image.Entrypoint, []string{""}) {
		args = slices.Clone(image.Entrypoint)
	}
	for _, word := range slices.Concat(c.Command, c.Args) {
		args = append(args, podspec.Expand(word, env.Lookup))
	}
	if len(c.Command)+len(c.Args) == 0 {
		args = append(args, image.Cmd...)
	}
	if len(args) == 0 {
		return nil, errors.New("no command specified")
	}
	return args, nil
}
