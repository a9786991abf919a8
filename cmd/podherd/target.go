package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// kind is something that the CLI can ask for.
type kind struct {
	plural, singular, short string
}

var (
	pods      = kind{"pods", "pod", "po"}
	events    = kind{"events", "event", "ev"}
	manifests = kind{plural: "manifests", singular: "manifest"}
)

// parseTarget reads kubectl's "TYPE [NAME...]" and "TYPE/NAME...".
func parseTarget(args []string, known ...kind) (k kind, names []string, err error) {
	if len(args) == 0 {
		return k, nil, fmt.Errorf("say which type you mean: %s", strings.Join(plurals(known), ", "))
	}
	word, _, slashed := strings.Cut(args[0], "/")
	if k, err = findKind(word, known); err != nil {
		return k, nil, err
	}
	if !slashed {
		return k, args[1:], nil
	}
	for _, arg := range args {
		word, name, _ := strings.Cut(arg, "/")
		if other, err := findKind(word, known); err != nil || other != k || name == "" {
			return k, nil, errors.New("give either TYPE NAME... or TYPE/NAME..., all of one type")
		}
		names = append(names, name)
	}
	return k, names, nil
}

func findKind(word string, known []kind) (kind, error) {
	for _, k := range known {
		if word != "" && slices.Contains([]string{k.plural, k.singular, k.short}, strings.ToLower(word)) {
			return k, nil
		}
	}
	return kind{}, fmt.Errorf("unknown type %q; choose from: %s", word, strings.Join(plurals(known), ", "))
}

// listKinds gives each kind a line of a help text, with its short name.
func listKinds(kinds []kind) string {
	var list strings.Builder
	for _, k := range kinds {
		list.WriteString("\n  " + k.plural)
		if k.short != "" {
			list.WriteString(" (" + k.short + ")")
		}
	}
	return list.String()
}

func plurals(kinds []kind) []string {
	var words []string
	for _, k := range kinds {
		words = append(words, k.plural)
	}
	return words
}
