// Package keyring reads registry credentials in Docker's two formats and matches
// them to images as the kubelet does. No error quotes what a file holds. Only
// [DockerConfig] and [Providers] touch the machine: they read files, and run
// programs for a minute at most. Read [Keyring.For] first.
package keyring

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"path"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"podherd/internal/sorting"
)

// Credential is a user and password, or with no user, an identity token.
type Credential struct{ User, Secret string }

// Keyring is a list of credentials, in the order in which to try them.
type Keyring []entry

type entry struct {
	host, path string // host may have wildcards
	credential Credential
}

// auths is how both formats write their credentials, by registry.
type auths map[string]struct{ Username, Password, Auth, IdentityToken string }

// configFile is what "docker login" writes.
type configFile struct {
	Auths       auths
	CredsStore  string
	CredHelpers map[string]string
}

// FromSecrets reads image pull secrets. It also names those that it cannot use.
func FromSecrets(secrets []*v1.Secret) (ring Keyring, errs []error) {
	for _, secret := range secrets {
		found, err := fromSecret(secret)
		if err != nil {
			errs = append(errs, fmt.Errorf("secret %q: %w", secret.Name, err))
		}
		ring = append(ring, found...)
	}
	return ring.sorted(), errs
}

func fromSecret(secret *v1.Secret) (Keyring, error) {
	var config configFile
	var err error
	switch secret.Type {
	case v1.SecretTypeDockerConfigJson:
		err = json.Unmarshal(secret.Data[v1.DockerConfigJsonKey], &config)
	case v1.SecretTypeDockercfg:
		err = json.Unmarshal(secret.Data[v1.DockerConfigKey], &config.Auths)
	default:
		return nil, fmt.Errorf("its type must be %s or %s", v1.SecretTypeDockerConfigJson, v1.SecretTypeDockercfg)
	}
	if err != nil {
		return nil, errFormat
	}
	ring, err := config.Auths.keyring()
	if err == nil && len(ring) == 0 {
		err = errors.New("it holds no login")
		if config.CredsStore != "" || len(config.CredHelpers) > 0 {
			err = errors.New("it holds no login, and only the node's own config.json may name a credential helper")
		}
	}
	return ring, err
}

var errFormat = errors.New(`it is not JSON of the form that "docker login" writes`)

// keyring returns the good entries even if there is a bad one.
func (a auths) keyring() (ring Keyring, err error) {
	for registry, auth := range a {
		credential := Credential{auth.Username, auth.Password}
		if auth.Auth != "" {
			pair, bad := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(auth.Auth), "="))
			user, password, found := strings.Cut(string(pair), ":")
			if bad != nil || !found {
				err = errors.New(`an "auth" is not user:password in base64`)
				continue
			}
			credential = Credential{user, password}
		}
		if auth.IdentityToken != "" {
			credential = Credential{Secret: auth.IdentityToken}
		}
		if credential.Secret != "" {
			e := entryFor(registry)
			e.credential = credential
			ring = append(ring, e)
		}
	}
	return ring, err
}

// entryFor reads a registry's name as logins and matchImages write it.
func entryFor(registry string) entry {
	host, below := split(withoutScheme(registry))
	if strings.HasPrefix(below+"/", "v1/") || strings.HasPrefix(below+"/", "v2/") {
		below = strings.TrimPrefix(below[2:], "/")
	}
	return entry{host: host, path: below}
}

func (e entry) matches(repository string) bool {
	host, below := split(repository)
	return hostMatches(e.host, host) && strings.HasPrefix(below, e.path)
}

// sorted puts longer paths before shorter, and names before wildcards.
func (k Keyring) sorted() Keyring {
	sorting.Sort(k, func(a, b entry) int { return cmp.Or(cmp.Compare(b.host, a.host), cmp.Compare(b.path, a.path)) })
	return k
}

func withoutScheme(registry string) string {
	return strings.TrimPrefix(strings.TrimPrefix(registry, "https://"), "http://")
}

func split(repository string) (host, below string) {
	host, below, _ = strings.Cut(repository, "/")
	return Canonical(host), below
}

// Canonical gives one spelling to a host, and one name to Docker Hub.
func Canonical(host string) string {
	if host = strings.ToLower(host); host == "index.docker.io" || host == "registry-1.docker.io" {
		return "docker.io"
	}
	return host
}

// For returns the credentials for a repository, given as "host/path".
func (k Keyring) For(repository string) (credentials []Credential) {
	for _, e := range k {
		if e.matches(repository) && !slices.Contains(credentials, e.credential) {
			credentials = append(credentials, e.credential)
		}
	}
	return credentials
}

// hostMatches wants the same port, and lets a wildcard stand for one label only.
func hostMatches(pattern, host string) bool {
	patterns, patternPort := labels(pattern)
	names, port := labels(host)
	return patternPort == port && slices.EqualFunc(patterns, names, func(pattern, name string) bool {
		matched, _ := path.Match(pattern, name)
		return matched || pattern == name
	})
}

func labels(address string) (names []string, port string) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host = address
	}
	return strings.Split(host, "."), port
}
