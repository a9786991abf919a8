package redact

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestValuesAreHidden(t *testing.T) {
	pod := &v1.Pod{Spec: v1.PodSpec{Volumes: []v1.Volume{{VolumeSource: v1.VolumeSource{Secret: &v1.SecretVolumeSource{SecretName: "db"}}}}}}
	redactor := New(pod, func(*v1.Pod, string) (*v1.Secret, bool) {
		return &v1.Secret{Data: map[string][]byte{"a": []byte("abcdef"), "b": []byte("defghi\n"), "key": []byte("line one\nline \"two\""), "flag": []byte("1")}}, true
	})
	if got, want := redactor.Hide(`1 abcdefghi, line \"two\".`), "1 [secret], [secret]."; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := New(pod, func(*v1.Pod, string) (*v1.Secret, bool) { return nil, true }).HideOrWithhold("abcdef"); strings.Contains(got, "abcdef") {
		t.Errorf("with the Secret gone, got %q", got)
	}
}

func TestAnOptionalSecretThatIsNotKnownWithholds(t *testing.T) {
	pod := &v1.Pod{Spec: v1.PodSpec{Volumes: []v1.Volume{{VolumeSource: v1.VolumeSource{Secret: &v1.SecretVolumeSource{SecretName: "db", Optional: new(true)}}}}}}
	for _, known := range []bool{false, true} {
		got := New(pod, func(*v1.Pod, string) (*v1.Secret, bool) { return nil, known }).HideOrWithhold("abcdef")
		if (got == "abcdef") != known {
			t.Errorf("known %v: got %q", known, got)
		}
	}
}
