package images

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired/catalog"
)

func TestOnlyNewCredentialsAreWorthAnotherPull(t *testing.T) {
	with := func(kind v1.SecretType, value string) catalog.Catalog {
		return catalog.New([]catalog.Entry[catalog.Object]{{Object: &v1.Secret{Type: kind, Data: map[string][]byte{"key": []byte(value)}}}})
	}
	const credentials = v1.SecretTypeDockerConfigJson
	for name, test := range map[string]struct {
		before, now catalog.Catalog
		want        bool
	}{
		"added":        {catalog.Catalog{}, with(credentials, "a"), true},
		"changed":      {with(credentials, "a"), with(credentials, "b"), true},
		"read again":   {with(credentials, "a"), with(credentials, "a"), false},
		"removed":      {with(credentials, "a"), catalog.Catalog{}, false},
		"another type": {catalog.Catalog{}, with(v1.SecretTypeOpaque, "a"), false},
	} {
		if got := HasNewCredentials(test.before, test.now); got != test.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
