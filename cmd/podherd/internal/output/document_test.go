package output

import (
	"encoding/json"
	"maps"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"podherd/internal/escape"
)

func TestDocumentsEscapeHiddenCharactersAndKeepTheirValues(t *testing.T) {
	for _, text := range []string{"a\u009b2J", "a\u0085b", "\x7f", "a\u202eb", "two\nlines \u2066\n", "a\u2028b", "\U000e0041", `\` + "\u200f'", "é 日本 😀"} {
		sent := map[string]string{"key" + text: text, "no": "no"}
		for format, decode := range map[string]func([]byte, any) error{"json": json.Unmarshal, "yaml": yaml.Unmarshal} {
			var out strings.Builder
			var got map[string]string
			err := Document(&out, format, sent)
			if err == nil {
				err = decode([]byte(out.String()), &got)
			}
			if err != nil || strings.ContainsFunc(out.String(), escape.IsHidden) || !maps.Equal(got, sent) {
				t.Errorf("%+q as %s is %+q: %v", text, format, out.String(), err)
			}
		}
	}
}
