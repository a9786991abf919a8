package volumes

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"

	v1 "k8s.io/api/core/v1"

	"podherd/internal/diskspace"
	"podherd/runtime/internal/podconfig"
)

// EnvOrLast returns a container's variables or, while an object that they come from is not known, those of its last
// start. So it restarts under an agent that has not reached its API server yet. The copy goes with the sandbox.
// It may hold Secrets, so there is none in a run folder that is on a disk.
func (s Set) EnvOrLast(c *v1.Container) (podconfig.Env, error) {
	env, err := s.Env(c, s.Open)
	if s.Known == nil {
		return env, err
	}
	path := s.lastEnvPath(c)
	if err == nil {
		if disk, unknown := diskspace.Of(filepath.Dir(s.MountDir)); unknown != nil || !disk.InMemory {
			return env, nil
		}
		data, _ := json.Marshal(env.List()) // strings cannot fail
		if os.MkdirAll(filepath.Dir(path), 0o700) != nil || os.WriteFile(path, data, 0o600) != nil {
			_ = os.Remove(path) // no reason to hold this start, but older values must not come back
		}
		return env, nil
	} else if !errors.Is(err, podconfig.ErrNotKnown) {
		return env, err
	}
	var last []string
	if data, unread := os.ReadFile(path); unread != nil || json.Unmarshal(data, &last) != nil {
		return env, err
	}
	for _, variable := range last {
		name, value, _ := strings.Cut(variable, "=")
		env.Set(name, value)
	}
	return env, nil
}

// ForgetEnv is for a container that did not start after all.
func (s Set) ForgetEnv(c *v1.Container) error { return os.RemoveAll(s.lastEnvPath(c)) }

func (s Set) lastEnvPath(c *v1.Container) string { return filepath.Join(s.MountDir, "env", c.Name) }
