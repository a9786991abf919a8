package keyring

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// nodeWith writes a config.json, and puts a helper on the PATH for each script.
func nodeWith(t *testing.T, config string, scripts map[string]string) DockerConfig {
	dir := t.TempDir()
	t.Setenv("DOCKER_CONFIG", dir)
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	err := os.WriteFile(filepath.Join(dir, "config.json"), []byte(config), 0o600)
	for name, script := range scripts {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, "docker-credential-"+name), []byte("#!/bin/sh\n"+script), 0o700))
	}
	node, readErr := ReadDockerConfig()
	if err != nil || readErr != nil {
		t.Fatal(err, readErr)
	}
	return node
}

func TestDockerConfig(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	if node, err := ReadDockerConfig(); node.Auths != nil || err != nil {
		t.Errorf("without a file: %v, %v", node, err)
	}
	ring := nodeWith(t, `{"credsStore": "pass", "auths": {"a.test": {}, "b.test": {"auth": "YTpiOmM="}, "c.test": {"auth": "YTo=", "identitytoken": "t"}}}`, nil).Auths
	if got := slices.Concat(ring.For("a.test/x"), ring.For("b.test/x"), ring.For("c.test/x")); !slices.Equal(got, []Credential{{"a", "b:c"}, {"", "t"}}) {
		t.Errorf("got %v", got)
	}
}

func TestWhichHelperIsAsked(t *testing.T) {
	t.Setenv("HOME", "")
	const echo = `printf '{"Username": "%s", "Secret": "%s"}' "${0##*-} $* $HOME" "$(cat)"`
	node := nodeWith(t, `{"credsStore": "store", "credHelpers": {"a.test:5000": "own", "https://index.docker.io/v1/": "own", "file.test": ""}}`,
		map[string]string{"store": echo, "own": echo})
	for host, want := range map[string]Credential{
		"a.test:5000":          {"own get /root", "a.test:5000"},
		"a.test":               {"store get /root", "a.test"},
		"registry-1.docker.io": {"own get /root", "https://index.docker.io/v1/"},
		"file.test":            {},
	} {
		if got, err := node.FromHelper(t.Context(), host); got != want || err != nil {
			t.Errorf("%s: got %v, %v, want %v", host, got, err, want)
		}
	}
}

func TestWhatAHelperAnswers(t *testing.T) {
	for _, c := range []struct {
		name, script string
		want         Credential
		wantErr      string
	}{
		{"h", `echo '{"Username": "<token>", "Secret": "t"}'`, Credential{Secret: "t"}, ""},
		{"h", `echo '{"Username": "ann", "Secret": ""}'`, Credential{}, ""},
		{"h", `echo credentials not found in native keychain; exit 1`, Credential{}, ""},
		{"h", `printf 'session\033 expired'; echo log in >&2; exit 3`, Credential{}, `"docker-credential-h" gave no login for a.test: exit status 3: "session\x1b expired log in"`},
		{"h", `echo '{"Secret": "hunter2"}'; exit 1`, Credential{}, "exit status 1"},
		{"h", `echo hunter2`, Credential{}, "is not JSON"},
		{"h", `true`, Credential{}, "is not JSON"},
		{"h", `head -c 1000000 /dev/zero; exit 1`, Credential{}, "exit status 1"},
		{"absent", "", Credential{}, "not on the agent's PATH"},
		{"../h", "", Credential{}, "may not be a path"},
	} {
		got, err := nodeWith(t, fmt.Sprintf(`{"credsStore": %q}`, c.name), map[string]string{"h": c.script}).FromHelper(t.Context(), "a.test")
		text := fmt.Sprint(err)
		if got != c.want || (err == nil) != (c.wantErr == "") || !strings.Contains(text, c.wantErr) || strings.Contains(text, "hunter2") || len(text) > 2000 {
			t.Errorf("%s %s: got %v, %.2000s", c.name, c.script, got, text)
		}
	}
}

func TestAHelperThatHangsIsGivenUp(t *testing.T) {
	node := nodeWith(t, `{"credsStore": "h"}`, map[string]string{"h": "sleep 1000"})
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := node.FromHelper(ctx, "a.test"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}
