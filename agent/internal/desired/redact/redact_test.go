package redact

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestValuesAreHidden(t *testing.T) {
	pod := &v1.Pod{Spec: v1.PodSpec{Volumes: []v1.Volume{{VolumeSource: v1.VolumeSource{Secret: &v1.SecretVolumeSource{SecretName: "db"}}}}}}
	redactor := New(pod, func(_, _ string) *v1.Secret {
		return &v1.Secret{Data: map[string][]byte{"a": []byte("abcdef"), "b": []byte("defghi\n"), "key": []byte("line one\nline \"two\""), "flag": []byte("1")}}
	})
	if got, want := redactor.Hide(`1 abcdefghi, line \"two\".`), "1 [secret], [secret]."; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := New(pod, func(_, _ string) *v1.Secret { return nil }).HideOrWithhold("abcdef"); strings.Contains(got, "abcdef") {
		t.Errorf("with the Secret gone, got %q", got)
	}
}
