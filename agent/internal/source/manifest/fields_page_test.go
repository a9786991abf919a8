package manifest

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"podherd/agent/internal/source/manifest/schema"
)

var update = flag.Bool("update", false, "write docs/reference/fields.md")

func TestFieldsPage(t *testing.T) {
	const file = "../../../../docs/reference/fields.md"
	page := pageIntro + kindsSection() + fieldsSection()
	if *update {
		if err := os.WriteFile(file, []byte(page), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if have, err := os.ReadFile(file); err != nil || string(have) != page {
		t.Error(`docs/reference/fields.md does not match the tables in kinds.go and verdicts.go; run "make docs"`)
	}
}

const pageIntro = `# Kinds and fields

<!-- "make docs" writes this page from kinds.go and verdicts.go in agent/internal/source/manifest. -->

What podherd does with each kind of object and each field of its spec. ` + "`podherd validate`" + ` gives the same verdicts
for your own files; see [manifests.md](manifests.md).

`

func kindsSection() string {
	var page strings.Builder
	page.WriteString("## Kinds\n\n| Kind | apiVersion | Verdict |\n|---|---|---|\n")
	var loaded, refused, warned, noted string
	for _, name := range slices.Sorted(maps.Keys(kinds)) {
		k := kinds[name]
		row := fmt.Sprintf("| %s | `%s` | ", name, k.apiVersion)
		switch {
		case k.loader != nil:
			loaded += row + "Loaded |\n"
		case k.skip == "":
			refused += row + "**Refused**: " + useDeployment + " |\n"
		case k.matters:
			warned += row + "Skipped with a **warning**: " + k.skip + " |\n"
		default:
			noted += row + "Skipped with a note: " + k.skip + " |\n"
		}
	}
	const custom = "| Any other kind | a group with a dot | Skipped with a **warning**: nothing on this node acts on it |\n"
	page.WriteString(loaded + refused + warned + custom + noted)
	return page.String()
}

func fieldsSection() string {
	var page strings.Builder
	page.WriteString(`
## Fields

A refused field holds back its file. A field without effect gets a note or a warning. Both verdicts cover all that is
inside the field, and neither applies to a value that only spells out the default. Tables are named as in the Kubernetes API.
`)
	types := slices.Clone(judgedSpecs)
	for i := 0; i < len(types); i++ {
		fmt.Fprintf(&page, "\n### %s\n\n| Field | Verdict |\n|---|---|\n", types[i].Name())
		for _, f := range schema.Fields(types[i]) {
			text, inner := wording(f.ID), schema.Element(f.Type)
			if text == "Honoured" && len(schema.Fields(inner)) > 0 {
				text += fmt.Sprintf(", as in [%s](#%s)", inner.Name(), strings.ToLower(inner.Name()))
				if !slices.Contains(types, inner) {
					types = append(types, inner)
				}
			}
			fmt.Fprintf(&page, "| `%s` | %s |\n", f.Name, text)
		}
	}
	return page.String()
}

func wording(id string) string {
	switch verdict, listed := verdicts[id]; {
	case !listed:
		return "**Refused**: " + notYet.reason
	case verdict == apart:
		return "Honoured, as in an object of its own"
	case verdict == honoured:
		return "Honoured"
	case verdict.refuse:
		return "**Refused**: " + strings.TrimPrefix(verdict.reason, "not supported: ")
	case verdict.warn:
		return "No effect, with a **warning**: it " + verdict.reason
	default:
		return "No effect: " + strings.TrimPrefix(verdict.reason, "has no effect: ")
	}
}
