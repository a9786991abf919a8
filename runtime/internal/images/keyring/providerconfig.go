package keyring

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// The protocol is the same in each of its versions.
var providerVersions = []string{"v1", "v1beta1", "v1alpha1"}

// provider is an entry of the kubelet's CredentialProviderConfig.
type provider struct {
	Name                 string           `json:"name"`
	MatchImages          []string         `json:"matchImages"`
	DefaultCacheDuration *metav1.Duration `json:"defaultCacheDuration"`
	APIVersion           string           `json:"apiVersion"`
	Args                 []string         `json:"args"`
	Env                  []struct {
		Name  string `json:"name"`
		Value string `json:"value"`
	} `json:"env"`
	TokenAttributes *tokenAttributes `json:"tokenAttributes"`
}

type tokenAttributes struct {
	Audience     string   `json:"serviceAccountTokenAudience"`
	CacheType    string   `json:"cacheType"`
	Required     *bool    `json:"requireServiceAccount"`
	RequiredKeys []string `json:"requiredServiceAccountAnnotationKeys"`
	OptionalKeys []string `json:"optionalServiceAccountAnnotationKeys"`
}

// LoadProviders reads a CredentialProviderConfig, or a folder of them. It returns nil if both paths are empty.
func LoadProviders(config, binDir string) (*Providers, error) {
	if config == "" && binDir == "" {
		return nil, nil
	} else if config == "" || binDir == "" {
		return nil, errors.New("image credential providers need both a configuration and a folder of programs")
	}
	files := []string{config}
	if entries, err := os.ReadDir(config); err == nil {
		files = nil
		for _, entry := range entries {
			if !entry.IsDir() && slices.Contains([]string{".json", ".yaml", ".yml"}, filepath.Ext(entry.Name())) {
				files = append(files, filepath.Join(config, entry.Name()))
			}
		}
	}
	p := &Providers{binDir: binDir, answers: map[answerKey]answer{}}
	for _, file := range files {
		if err := p.load(file); err != nil {
			return nil, fmt.Errorf("image credential providers in %s: %w", file, err)
		}
	}
	if len(p.all) == 0 {
		return nil, fmt.Errorf("%s names no image credential provider", config)
	}
	return p, nil
}

func (p *Providers) load(file string) error {
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	var config struct {
		metav1.TypeMeta `json:",inline"`
		Providers       []provider `json:"providers"`
	}
	if err := yaml.UnmarshalStrict(data, &config); err != nil {
		return err
	}
	if config.Kind != "CredentialProviderConfig" || !isVersionOf("kubelet.config.k8s.io", config.APIVersion) {
		return errors.New("it is no CredentialProviderConfig of kubelet.config.k8s.io/v1")
	}
	for i, next := range config.Providers {
		if err := p.check(next); err != nil {
			return fmt.Errorf("providers[%d] (%q): %w", i, next.Name, err)
		}
		p.all = append(p.all, next)
	}
	return nil
}

func isVersionOf(group, apiVersion string) bool {
	version, inGroup := strings.CutPrefix(apiVersion, group+"/")
	return inGroup && slices.Contains(providerVersions, version)
}

func (p *Providers) check(next provider) error {
	switch token := next.TokenAttributes; {
	case next.Name != filepath.Base(next.Name) || !filepath.IsLocal(next.Name):
		return errors.New("name must be that of a file in " + p.binDir)
	case slices.ContainsFunc(p.all, func(other provider) bool { return other.Name == next.Name }):
		return errors.New("another provider has that name")
	case len(next.MatchImages) == 0 || slices.Contains(next.MatchImages, ""):
		return errors.New("matchImages needs at least one entry, and no empty one")
	case next.DefaultCacheDuration == nil || next.DefaultCacheDuration.Duration < 0:
		return errors.New("defaultCacheDuration must be given, as 0s or more")
	case !isVersionOf("credentialprovider.kubelet.k8s.io", next.APIVersion):
		return errors.New("apiVersion must be credentialprovider.kubelet.k8s.io/v1")
	case token != nil && (token.Audience == "" || token.Required == nil || token.CacheType != "Token" && token.CacheType != "ServiceAccount"):
		return errors.New("tokenAttributes needs serviceAccountTokenAudience, requireServiceAccount, and a cacheType of Token or ServiceAccount")
	}
	_, err := exec.LookPath(filepath.Join(p.binDir, next.Name))
	return err
}
