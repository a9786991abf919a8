package podconfig

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
)

// Env is a set of variables, in the order of their first setting. The zero value is empty.
type Env struct {
	names  []string
	values map[string]string
	size   int // of all names and values
}

// Set adds or replaces a variable.
func (e *Env) Set(name, value string) {
	if e.values == nil {
		e.values = map[string]string{}
	}
	if _, known := e.values[name]; !known {
		e.names = append(e.names, name)
		e.size += len(name)
	}
	e.size += len(value) - len(e.values[name])
	e.values[name] = value
}

// Lookup returns a variable's value, and whether it is set.
func (e *Env) Lookup(name string) (string, bool) {
	value, known := e.values[name]
	return value, known
}

// Expand replaces each $(NAME) in words. A few lines of a manifest can expand
// to gigabytes, so it fails once the result is more than a program can be given.
func (e *Env) Expand(words ...string) ([]string, error) {
	left, expanded := int64(maxTotalSize), make([]string, len(words))
	for i, word := range words {
		expanded[i] = podspec.Expand(word, func(name string) (string, bool) {
			value, known := e.Lookup(name)
			left -= int64(len(value))
			return value, known && left >= 0
		})
	}
	if left < 0 {
		return nil, errTooLarge
	}
	return expanded, nil
}

// List returns "NAME=value" for each variable.
func (e *Env) List() []string {
	list := make([]string, len(e.names))
	for i, name := range e.names {
		list[i] = name + "=" + e.values[name]
	}
	return list
}

// Opener opens a file in one of the pod's volumes.
type Opener func(volume, path string) (io.ReadCloser, error)

// maxVariableSize is the most that Linux passes to a program in one variable, with its name.
const maxVariableSize = 128<<10 - 2

// maxTotalSize is the most that Linux passes to a program in all variables and arguments.
const maxTotalSize = 6 << 20

var errTooLarge = errors.New("the container's variables and arguments are larger than 6 MiB; mount large values as files")

// Env returns the variables that the manifest and Services give a container: the only ones that $(NAME) can see.
func (s Sources) Env(c *v1.Container, open Opener) (Env, error) {
	if err := s.known("Service", ""); err != nil {
		return Env{}, err
	}
	var env Env
	s.addServiceLinks(&env)
	for _, from := range c.EnvFrom {
		var o object
		var err error
		if ref := from.ConfigMapRef; ref != nil {
			o, err = s.configMap(ref.Name, ref.Optional, false)
		} else if ref := from.SecretRef; ref != nil {
			o, err = s.secret(ref.Name, ref.Optional)
		}
		if err != nil {
			return Env{}, err
		}
		for _, key := range slices.Sorted(maps.Keys(o.data)) {
			if env.Set(from.Prefix+key, string(o.data[key])); env.size > maxTotalSize {
				return Env{}, errTooLarge
			}
		}
	}
	for _, entry := range c.Env {
		value, found, err := s.envValue(c, entry, &env, open)
		if err == nil {
			err = checkVariable(entry.Name, value) // now, since each expansion can double it
		}
		if err != nil {
			return Env{}, err
		} else if found {
			env.Set(entry.Name, value)
		}
		if env.size > maxTotalSize {
			return Env{}, errTooLarge
		}
	}
	for _, name := range env.names {
		if err := checkVariable(name, env.values[name]); err != nil {
			return Env{}, err
		}
	}
	return env, nil
}

// checkVariable refuses what the runtime would corrupt, or quote in an error.
func checkVariable(name, value string) error {
	switch {
	case len(name)+len(value) > maxVariableSize:
		return fmt.Errorf("variable %s is larger than 128 KiB; mount the value as a file", name)
	case strings.Contains(value, "\x00") || !utf8.ValidString(value):
		return fmt.Errorf("variable %s has a NUL byte or is not UTF-8; mount the value as a file", name)
	}
	return nil
}

func (s Sources) envValue(c *v1.Container, entry v1.EnvVar, earlier *Env, open Opener) (value string, found bool, err error) {
	switch from := entry.ValueFrom; {
	case from == nil:
		words, err := earlier.Expand(entry.Value)
		return strings.Join(words, ""), true, err
	case from.FieldRef != nil:
		value, err = s.fieldValue(from.FieldRef.FieldPath)
	case from.ResourceFieldRef != nil:
		value, err = s.resourceValue(from.ResourceFieldRef, c.Name)
	case from.ConfigMapKeyRef != nil:
		o, err := s.configMap(from.ConfigMapKeyRef.Name, from.ConfigMapKeyRef.Optional, false)
		data, found, missing := o.key(from.ConfigMapKeyRef.Key, from.ConfigMapKeyRef.Optional)
		return string(data), found, cmp.Or(err, missing)
	case from.SecretKeyRef != nil:
		o, err := s.secret(from.SecretKeyRef.Name, from.SecretKeyRef.Optional)
		data, found, missing := o.key(from.SecretKeyRef.Key, from.SecretKeyRef.Optional)
		return string(data), found, cmp.Or(err, missing)
	case from.FileKeyRef != nil:
		return fileValue(from.FileKeyRef, open)
	}
	return value, true, err
}

// MaxEnvFileSize is that of the largest file that fileKeyRef reads.
const MaxEnvFileSize = 1 << 20

func fileValue(ref *v1.FileKeySelector, open Opener) (value string, found bool, err error) {
	failure := func(err error) error { return fmt.Errorf("file %q in volume %q: %w", ref.Path, ref.VolumeName, err) }
	file, err := open(ref.VolumeName, ref.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", false, unlessOptional(ref.Optional, failure(fs.ErrNotExist))
	} else if err != nil {
		return "", false, failure(err)
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(file, MaxEnvFileSize+1))
	if err == nil && len(text) > MaxEnvFileSize {
		err = errors.New("it is larger than 1 MiB")
	} else if err == nil {
		value, found, err = findInEnvFile(string(text), ref.Key)
	}
	if err != nil {
		return "", false, failure(err)
	} else if !found {
		return "", false, unlessOptional(ref.Optional, failure(fmt.Errorf("couldn't find key %s", ref.Key)))
	}
	return value, true, nil
}

// findInEnvFile reads lines of KEY='value', where a value may span lines, and returns the first for key.
func findInEnvFile(text, key string) (value string, found bool, err error) {
	for rest := text; ; {
		if rest = strings.TrimLeft(rest, " \t\r\n"); rest == "" {
			return "", false, nil
		} else if rest[0] == '#' {
			_, rest, _ = strings.Cut(rest, "\n")
			continue
		}
		before := text[:len(text)-len(rest)]
		name, quoted, _ := strings.Cut(rest, "=")
		quoted, opened := strings.CutPrefix(quoted, "'")
		value, after, closed := strings.Cut(quoted, "'")
		after, rest, _ = strings.Cut(after, "\n")
		after = strings.TrimSpace(after)
		if !opened || !closed || name == "" || strings.ContainsAny(name, " \t\n") || after != "" && after[0] != '#' {
			return "", false, fmt.Errorf("line %d is not of the form KEY='value'", 1+strings.Count(before, "\n"))
		} else if name == key {
			return value, true, nil
		}
	}
}
