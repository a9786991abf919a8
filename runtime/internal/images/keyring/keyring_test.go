package keyring

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func secret(config string) *v1.Secret {
	return &v1.Secret{Type: v1.SecretTypeDockerConfigJson, Data: map[string][]byte{v1.DockerConfigJsonKey: []byte(config)}}
}

func credential(registry, user string) *v1.Secret {
	return secret(fmt.Sprintf(`{"auths": {%q: {"username": %q, "password": "x"}}}`, registry, user))
}

func TestMatching(t *testing.T) {
	for _, c := range []struct {
		registry, repository string
		want                 bool
	}{
		{"example.com", "example.com/shop/web", true},
		{"https://Example.com/v2/", "example.com/web", true},
		{"example.com/shop", "example.com/shop/web", true},
		{"example.com/shop", "example.com/bank/web", false},
		{"example.com/v1beta", "example.com/web", false},
		{"example.com", "example.com:5000/web", false},
		{"example.com", "example.com.test/web", false},
		{"example.com", "eu.example.com/web", false},
		{"*.example.com", "eu.example.com/web", true},
		{"*.example.com", "a.eu.example.com/web", false},
		{"*.example.com", "example.com/web", false},
		{"[::1]:5000", "[::1]:5000/web", true},
		{"https://index.docker.io/v1/", "docker.io/library/nginx", true},
		{"https://index.docker.io/v1/", "localhost/nginx", false},
		{"", "docker.io/library/nginx", false},
	} {
		ring, _ := FromSecrets([]*v1.Secret{credential(c.registry, "ann")})
		if got := len(ring.For(c.repository)) > 0; got != c.want {
			t.Errorf("a login for %q matches %s: %v", c.registry, c.repository, got)
		}
	}
}

func TestTheMostSpecificCredentialComesFirst(t *testing.T) {
	ring, _ := FromSecrets([]*v1.Secret{credential("*.com", "d"), credential("example.com", "b"), credential("example.com", "c"), credential("example.com/shop", "a")})
	if got, want := ring.For("example.com/shop/web"), []Credential{{"a", "x"}, {"b", "x"}, {"c", "x"}, {"d", "x"}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestErrorsQuoteNothingOfASecret(t *testing.T) {
	ring, errs := FromSecrets([]*v1.Secret{secret("hunter2"), secret(`{"auths": {"a": {"auth": "hunter2"}}}`), secret("{}"), {Type: v1.SecretTypeOpaque}, credential("a", "ann")})
	if len(ring) != 1 || len(errs) != 4 || strings.Contains(fmt.Sprint(errs), "hunter2") {
		t.Errorf("got %v and %v", ring, errs)
	}
}

func TestASecretsCredentialHelperIsRefused(t *testing.T) {
	ring, errs := FromSecrets([]*v1.Secret{secret(`{"credsStore": "pass"}`), secret(`{"credHelpers": {"a.test": "pass"}}`)})
	if len(ring) != 0 || strings.Count(fmt.Sprint(errs), "only the node's own config.json") != 2 {
		t.Errorf("got %v and %v", ring, errs)
	}
}
