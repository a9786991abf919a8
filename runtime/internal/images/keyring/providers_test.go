package keyring

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const goodProvider = `name: cloud, apiVersion: credentialprovider.kubelet.k8s.io/v1, matchImages: ["*.example.com/team"], defaultCacheDuration: 1h`

// loadProvider sets up a provider that notes each request and then runs script.
func loadProvider(t *testing.T, fields, script string) (p *Providers, requests func() string, err error) {
	t.Helper()
	dir := t.TempDir()
	if err := errors.Join(
		os.WriteFile(filepath.Join(dir, "cloud"), []byte("#!/bin/sh\n{ cat; echo; } >> \"$0.requests\"\n"+script), 0o700),
		os.WriteFile(filepath.Join(dir, "config.yaml"), []byte("{apiVersion: kubelet.config.k8s.io/v1, kind: CredentialProviderConfig, providers: [{"+fields+"}]}"), 0o600),
	); err != nil {
		t.Fatal(err)
	}
	p, err = LoadProviders(dir, dir)
	return p, func() string {
		data, _ := os.ReadFile(filepath.Join(dir, "cloud.requests"))
		return string(data)
	}, err
}

func answering(fields string) string {
	return `echo '{"apiVersion": "credentialprovider.kubelet.k8s.io/v1", "kind": "CredentialProviderResponse", ` + fields +
		`, "auth": {"*.example.com": {"username": "u", "password": "hidden"}}}'`
}

func TestAProvidersAnswerIsKeptByItsKeyType(t *testing.T) {
	for fields, runs := range map[string]int{
		`"cacheKeyType": "Image"`: 3, `"cacheKeyType": "Registry"`: 2, `"cacheKeyType": "Global"`: 1, `"cacheKeyType": "Global", "cacheDuration": "0s"`: 4,
	} {
		p, requests, err := loadProvider(t, goodProvider, answering(fields))
		if err != nil {
			t.Fatal(err)
		}
		for _, repository := range []string{"a.example.com/team/x", "a.example.com/team/x", "a.example.com/team/y", "b.example.com/team/x"} {
			if got, err := p.For(t.Context(), repository, nil); fmt.Sprint(got, err) != "[{u hidden}] <nil>" {
				t.Errorf("%s, %s: got %v, %v", fields, repository, got, err)
			}
		}
		for _, unmatched := range []string{"a.b.example.com/team/x", "a.example.com:5000/team/x", "a.example.com/other"} {
			if got, err := p.For(t.Context(), unmatched, nil); got != nil || err != nil {
				t.Errorf("%s: got %v, %v", unmatched, got, err)
			}
		}
		if got := strings.Count(requests(), "\n"); got != runs {
			t.Errorf("%s: %d runs, want %d", fields, got, runs)
		}
	}
}

func TestAnAnswerForOneAccountIsNotAnothers(t *testing.T) {
	p, requests, err := loadProvider(t, goodProvider+`, tokenAttributes: {serviceAccountTokenAudience: cloud, cacheType: ServiceAccount,
  requireServiceAccount: true, requiredServiceAccountAnnotationKeys: [role]}`, answering(`"cacheKeyType": "Global"`))
	if err != nil {
		t.Fatal(err)
	}
	role := map[string]string{"role": "reader", "other": "x"}
	for _, c := range []struct {
		account Account
		want    string
		runs    int
	}{
		{Account{"a", role, "t1"}, "[{u hidden}]", 1},
		{Account{"a", role, "t2"}, "[{u hidden}]", 1},
		{Account{"b", role, "t3"}, "[{u hidden}]", 2},
		{Account{}, "[] <nil>", 2},
		{Account{"c", nil, "t4"}, "lacks the annotation role", 2},
	} {
		got := fmt.Sprint(p.For(t.Context(), "a.example.com/team/x", func(context.Context, string) (Account, error) { return c.account, nil }))
		if !strings.Contains(got, c.want) || strings.Count(requests(), "\n") != c.runs {
			t.Errorf("%+v: got %s after %s", c, got, requests())
		}
	}
	if !strings.Contains(requests(), `"serviceAccountToken":"t1","serviceAccountAnnotations":{"role":"reader"}}`) {
		t.Errorf("got %s", requests())
	}
}

func TestProvidersFaultsAreNamed(t *testing.T) {
	for _, c := range []struct{ fields, script, want string }{
		{goodProvider + ", arguments: []", "", `unknown field "arguments"`},
		{strings.Replace(goodProvider, "cloud", "absent", 1), "", "no such file"},
		{strings.Replace(goodProvider, "cloud", "../cloud", 1), "", "name must be that of a file"},
		{goodProvider + "}, {" + goodProvider, "", "providers[1]"},
		{"name: cloud", "", "matchImages"},
		{goodProvider + ", tokenAttributes: {}", "", "tokenAttributes needs"},
		{goodProvider + ", args: [one], env: [{name: TWO, value: two}]", "echo hidden; echo $1 $TWO >&2; exit 3", `exit status 3: "one two"`},
		{goodProvider, "echo hidden", "no CredentialProviderResponse"},
		{goodProvider, answering(`"cacheKeyType": "Forever"`), "cacheKeyType"},
	} {
		p, _, err := loadProvider(t, c.fields, c.script)
		if err == nil {
			_, err = p.For(t.Context(), "a.example.com/team/x", nil)
		}
		if got := fmt.Sprint(err); !strings.Contains(got, c.want) || strings.Contains(got, "hidden") {
			t.Errorf("%s: got %s, want %s", c.fields, got, c.want)
		}
	}
}
