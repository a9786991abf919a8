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
		t.Error(`docs/reference/fields.md does not match the tables in kinds.go and fields.go; run "make docs"`)
	}
}

const pageIntro = `# Kinds and fields

<!-- "make docs" writes this page from kinds.go and fields.go in agent/internal/source/manifest. -->

Look here to learn whether podherd supports a kind of object, or a field of its spec. A field is honoured, has no effect on
one node, or is refused. To get the same answers for your own [manifests](manifests.md), run ` + "`podherd validate`" + `:

` + "```console" + `
$ podherd validate web.yaml
FILE       STATE     OBJECTS
web.yaml   Refused   <none>

error: web.yaml:5: spec.hostUsers: not supported: user namespaces are not supported
note: web.yaml:6: spec.schedulerName: has no effect: one node has no scheduler
error: files with errors: 1 of 1
` + "```" + `

`

func kindsSection() string {
	var page strings.Builder
	page.WriteString("## Kinds\n\n| Kind | apiVersion | Support |\n|---|---|---|\n")
	var loaded, refused, warned, noted string
	for _, name := range slices.Sorted(maps.Keys(kinds)) {
		k := kinds[name]
		row := fmt.Sprintf("| %s | `%s` | ", name, k.apiVersion)
		switch {
		case k.loader != nil || k.declare != nil:
			loaded += row + "Loaded |\n"
		case k.skip == "":
			refused += row + "**Refused**: " + useDeployment + " |\n"
		case k.warn:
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

A refused field is an error, so nothing in its file is loaded. A field without effect gets a note or a warning. Either
covers all that is inside the field, and neither applies to a value that only spells out the default.
Tables are named as in the Kubernetes API.
`)
	types := slices.Clone(checkedSpecs)
	for i := 0; i < len(types); i++ {
		fmt.Fprintf(&page, "\n### %s\n\n| Field | Support |\n|---|---|\n", types[i].Name())
		for _, f := range schema.Fields(types[i]) {
			text, inner := describeSupport(f.ID), schema.Element(f.Type)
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

func describeSupport(id string) string {
	switch entry, listed := fieldSupport[id]; {
	case !listed:
		return "**Refused**: " + notYet.reason
	case entry == checkedSeparately:
		return "Honoured, as in an object of its own"
	case entry == honoured:
		return "Honoured"
	case entry.refuse:
		return "**Refused**: " + strings.TrimPrefix(entry.reason, "not supported: ")
	case entry.warn:
		return "No effect, with a **warning**: it " + entry.reason
	default:
		return "No effect: " + strings.TrimPrefix(entry.reason, "has no effect: ")
	}
}
