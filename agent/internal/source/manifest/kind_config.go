package manifest

import (
	"encoding/json"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/desired/configsum"
	"podherd/agent/internal/desired/defaults"
)

func validateRestartOnChange(r *report, path string, annotations map[string]string) {
	if value, set := annotations[configsum.RestartOnConfigChange]; set {
		oneOf(r, path+"["+configsum.RestartOnConfigChange+"]", &value, "true", "false")
	}
}

func checkConfigMap(r *report, written *v1.ConfigMap) {
	validateMetadata(r, &written.ObjectMeta)
	for _, key := range slices.Sorted(maps.Keys(written.Data)) {
		r.name("data["+key+"]", key, dataKey)
	}
	for _, key := range slices.Sorted(maps.Keys(written.BinaryData)) {
		r.name("binaryData["+key+"]", key, dataKey)
		if _, twice := written.Data[key]; twice {
			r.fail("binaryData["+key+"]", "the key is also in data; keep one")
		}
	}
	validateDataSize(r, dataSize(written.Data)+dataSize(written.BinaryData))
}

func checkSecret(r *report, written *v1.Secret) {
	validateMetadata(r, &written.ObjectMeta)
	validateSecretKeys(r, "data", written.Data)
	validateSecretKeys(r, "stringData", written.StringData)
	for key, value := range written.StringData {
		if written.Data == nil {
			written.Data = map[string][]byte{}
		}
		written.Data[key] = []byte(value)
	}
	written.StringData = nil
	defaults.Fill(&written.Type, v1.SecretTypeOpaque)
	validateDataSize(r, dataSize(written.Data))
	validateSecretType(r, written)
}

// validateSecretKeys gives a bad key's line but not the key: with a mistake in
// its punctuation, as in {password:hunter2}, the value is part of it.
func validateSecretKeys[T string | []byte](r *report, field string, data map[string]T) {
	for _, key := range slices.Sorted(maps.Keys(data)) {
		if len(dataKey.validate(key)) > 0 {
			atKey := &report{parser: r.parser, lines: map[string]int{field: r.lines.Of(field + "[" + key + "]")}}
			if len(key) > 100 { // too long to have a line of its own
				atKey = r
			}
			atKey.fail(field, "a key is not valid: use %s, then a colon and a space", dataKey.rule)
		}
	}
}

func dataSize[T string | []byte](data map[string]T) (size int) {
	for _, value := range data {
		size += len(value)
	}
	return size
}

func validateDataSize(r *report, size int) {
	if size > v1.MaxSecretSize {
		r.fail("data", "the values come to %d bytes, and the limit is 1 MiB; split the object, or use a hostPath volume", size)
	}
}

var secretKeys = map[v1.SecretType][]string{
	v1.SecretTypeDockercfg:        {v1.DockerConfigKey},
	v1.SecretTypeDockerConfigJson: {v1.DockerConfigJsonKey},
	v1.SecretTypeSSHAuth:          {v1.SSHAuthPrivateKey},
	v1.SecretTypeTLS:              {v1.TLSCertKey, v1.TLSPrivateKeyKey},
}

func validateSecretType(r *report, secret *v1.Secret) {
	has := func(key string) bool { _, present := secret.Data[key]; return present }
	for _, key := range secretKeys[secret.Type] {
		if !has(key) {
			r.fail("type", "a Secret of type %s needs the key %s", secret.Type, key)
		} else if key[0] == '.' && json.Unmarshal(secret.Data[key], new(map[string]json.RawMessage)) != nil {
			r.fail("type", "the key %s must hold a JSON object", key)
		}
	}
	if secret.Type == v1.SecretTypeBasicAuth && !has(v1.BasicAuthUsernameKey) && !has(v1.BasicAuthPasswordKey) {
		r.fail("type", "a Secret of type %s needs the key username or password", secret.Type)
	}
	if secret.Type == v1.SecretTypeServiceAccountToken && !has(v1.ServiceAccountTokenKey) {
		r.warn("type", "no token will be put in this Secret: a token belongs to one pod, which finds it in a projected volume")
	}
}

// ForbiddenEdit says why an object may not replace the current one, which may be nil.
func ForbiddenEdit(current, next catalog.Object) (field, why string) {
	same := equality.Semantic.DeepEqual
	kept := true
	if old, ok := current.(*v1.ConfigMap); ok && isTrue(old.Immutable) {
		now, ok := next.(*v1.ConfigMap)
		kept = ok && isTrue(now.Immutable) && same(old.Data, now.Data) && same(old.BinaryData, now.BinaryData)
	} else if old, ok := current.(*v1.Secret); ok && isTrue(old.Immutable) {
		now, ok := next.(*v1.Secret)
		kept = ok && isTrue(now.Immutable) && same(old.Data, now.Data)
	}
	if kept {
		return "", ""
	}
	return "immutable", "is immutable; give the new data another name, or remove the object first and then add it again"
}
