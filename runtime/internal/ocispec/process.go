package ocispec

import (
	"errors"
	"slices"
	"strings"

	imagespec "github.com/opencontainers/image-spec/specs-go/v1"
	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// variables keeps each name once, in the order of its first setting.
type variables struct {
	names  []string
	values map[string]string
}

func (v *variables) set(name, value string) {
	if _, known := v.values[name]; !known {
		v.names = append(v.names, name)
	}
	v.values[name] = value
}

func (v *variables) lookup(name string) (string, bool) {
	value, known := v.values[name]
	return value, known
}

// environment returns the variables of the manifest: the only ones that $(NAME) can see.
func environment(c *v1.Container) *variables {
	env := &variables{values: map[string]string{}}
	for _, entry := range c.Env {
		env.set(entry.Name, podspec.Expand(entry.Value, env.lookup))
	}
	return env
}

func processEnv(hostname string, image imagespec.ImageConfig, own *variables) []string {
	env := &variables{values: map[string]string{}}
	env.set("PATH", defaultPath)
	env.set("HOSTNAME", hostname)
	for _, entry := range image.Env {
		if name, value, ok := strings.Cut(entry, "="); ok {
			env.set(name, value)
		}
	}
	for _, name := range own.names {
		env.set(name, own.values[name])
	}
	list := make([]string, len(env.names))
	for i, name := range env.names {
		list[i] = name + "=" + env.values[name]
	}
	return list
}

func arguments(c *v1.Container, image imagespec.ImageConfig, env *variables) ([]string, error) {
	var args []string
	if len(c.Command) == 0 && !slices.Equal(image.Entrypoint, []string{""}) {
		args = slices.Clone(image.Entrypoint)
	}
	for _, word := range slices.Concat(c.Command, c.Args) {
		args = append(args, podspec.Expand(word, env.lookup))
	}
	if len(c.Command)+len(c.Args) == 0 {
		args = append(args, image.Cmd...)
	}
	if len(args) == 0 {
		return nil, errors.New("no command specified")
	}
	return args, nil
}
