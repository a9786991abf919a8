package document

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func decodeSecret(text string) (v1.Secret, Lines, []Error) {
	var secret v1.Secret
	documents, bad := Split([]byte(text))
	if bad != nil {
		return secret, nil, []Error{*bad}
	}
	lines, errs := Decode(documents[0], &secret)
	return secret, lines, errs
}

func TestErrorsNeverQuoteASecret(t *testing.T) {
	for _, text := range []string{
		"data: {password: 7431 7431!}",
		"data: 7431",
		"stringData: {password: 7431}",
		"stringData: {password: [7431]}",
		"stringData: {password: *7431}",
		"stringData: {password: !7431 x}",
		"stringData:\n  password: @7431",
		"stringData:\n  password: a: 7431",
		`{"stringData": {"password": x7431"}}}`,
		"7431",
	} {
		if _, _, errs := decodeSecret(text); len(errs) == 0 || strings.Contains(fmt.Sprint(errs), "7431") {
			t.Errorf("%s: got %v", text, errs)
		}
	}
}

func TestBytesAndLines(t *testing.T) {
	secret, lines, errs := decodeSecret("# keys\nkind: Secret\ndata:\n  tls.key: |\n    aGVs\n    bG8=\n")
	if got := string(secret.Data["tls.key"]); got != "hello" || len(errs) > 0 {
		t.Errorf("got %q and %v", got, errs)
	}
	for field, want := range map[string]int{"data[tls.key]": 4, "data[other.key]": 3, "metadata.name": 2} {
		if got := lines.Of(field); got != want {
			t.Errorf("%s: got line %d, want %d", field, got, want)
		}
	}
}

func TestALabelMayBeRepeatedButNotContradicted(t *testing.T) {
	if secret, _, errs := decodeSecret(`metadata: {labels: {app: web, app: "web"}}`); len(errs) > 0 || secret.Labels["app"] != "web" {
		t.Errorf("got %v and %v", secret.Labels, errs)
	}
	for _, text := range []string{"metadata: {labels: {app: web, app: db}}", "metadata: {name: a, name: a}"} {
		if _, _, errs := decodeSecret(text); !strings.Contains(fmt.Sprint(errs), "duplicate key") {
			t.Errorf("%s: got %v", text, errs)
		}
	}
}
