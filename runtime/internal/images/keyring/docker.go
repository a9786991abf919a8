package keyring

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// helperTimeout leaves a helper time to ask its cloud for a token.
const helperTimeout = 30 * time.Second

// DockerConfig is the node's own registry credentials. Only it can name a program to run: a pod's Secret cannot.
type DockerConfig struct {
	Auths Keyring

	store   string            // the helper for every host that has none of its own
	helpers map[string]string // by host
}

func home() string { return cmp.Or(os.Getenv("HOME"), "/root") } // systemd sets none for a service

// ReadDockerConfig reads the file that "docker login" writes. It need not exist. After an error, the result has what could be read.
func ReadDockerConfig() (DockerConfig, error) {
	file := filepath.Join(cmp.Or(os.Getenv("DOCKER_CONFIG"), filepath.Join(home(), ".docker")), "config.json")
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(data) == 0 {
		return DockerConfig{}, nil
	} else if err != nil {
		return DockerConfig{}, err
	}
	var content configFile
	if json.Unmarshal(data, &content) != nil {
		return DockerConfig{}, fmt.Errorf("%s: %w", file, errFormat)
	}
	ring, err := content.Auths.keyring()
	if err != nil {
		err = fmt.Errorf("%s: %w", file, err)
	}
	config := DockerConfig{Auths: ring.sorted(), store: content.CredsStore, helpers: map[string]string{}}
	for registry, helper := range content.CredHelpers {
		host, _ := split(withoutScheme(registry))
		if _, taken := config.helpers[host]; !taken || registry == host {
			config.helpers[host] = helper
		}
	}
	return config, err
}

// FromHelper asks the host's credential helper. The credential is empty if there is no helper, or that has no login for the host.
func (c DockerConfig) FromHelper(ctx context.Context, host string) (Credential, error) {
	host = Canonical(host)
	name, own := c.helpers[host]
	if !own {
		name = c.store
	}
	if name == "" {
		return Credential{}, nil
	}
	program := "docker-credential-" + name
	credential, err := askHelper(ctx, program, host)
	if err != nil {
		return Credential{}, fmt.Errorf("credential helper %q gave no login for %s: %w", program, host, err)
	}
	return credential, nil
}

func askHelper(ctx context.Context, program, server string) (Credential, error) {
	if strings.Contains(program, "/") {
		return Credential{}, errors.New("its name may not be a path")
	}
	if server == "docker.io" {
		server = "https://index.docker.io/v1/" // what "docker login" stores it under
	}
	output, err := runHelper(ctx, program, server)
	if errors.Is(err, exec.ErrNotFound) {
		return Credential{}, errors.New("it is not on the agent's PATH")
	} else if err != nil || output == nil {
		return Credential{}, err
	}
	var answer struct{ Username, Secret string }
	if json.Unmarshal(output, &answer) != nil {
		return Credential{}, errors.New(`its answer is not JSON with a "Username" and a "Secret"`)
	}
	if answer.Username == "<token>" || answer.Secret == "" { // an identity token, or nothing
		answer.Username = ""
	}
	return Credential{answer.Username, answer.Secret}, nil
}

// runHelper returns nil if the helper says that it has no such login.
func runHelper(ctx context.Context, name, server string) ([]byte, error) {
	output, err := program{path: name, args: []string{"get"}, input: []byte(server), timeout: helperTimeout}.run(ctx)
	said := output.stdout
	switch {
	case err == nil:
		return append([]byte{}, said...), nil
	case bytes.Contains(said, []byte("credentials not found in native keychain")):
		return nil, nil
	case bytes.Contains(bytes.ToLower(said), []byte(`"secret"`)): // errors are on the standard output too, but this is a login
		said = nil
	}
	return nil, withWords(err, fmt.Appendf(nil, "%s %s", said, output.stderr))
}
