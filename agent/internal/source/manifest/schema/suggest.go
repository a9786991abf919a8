package schema

import (
	"reflect"
	"strings"
)

// Closest returns the choice that word is a likely misspelling of, or "".
func Closest(word string, choices []string) string {
	plain := strings.NewReplacer("_", "", "-", "", " ", "")
	word = plain.Replace(strings.ToLower(word))
	best, limit := "", min(1+len(word)/5, 3)
	for _, choice := range choices {
		if len(word) > len(choice)+limit {
			continue
		}
		if d := distance(word, plain.Replace(strings.ToLower(choice))); d <= limit {
			best, limit = choice, d-1
		}
	}
	return best
}

// distance counts insertions, deletions, changes and swaps of neighbours.
func distance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			if i == 0 || j == 0 {
				d[i][j] = i + j
				continue
			}
			change := 1
			if a[i-1] == b[j-1] {
				change = 0
			}
			d[i][j] = min(d[i-1][j]+1, d[i][j-1]+1, d[i-1][j-1]+change)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				d[i][j] = min(d[i][j], d[i-2][j-2]+1)
			}
		}
	}
	return d[len(a)][len(b)]
}

// NearestParent returns the place in root, as in "spec.containers[]", that has a field
// of that name and is the fewest steps from the path where it was found.
func NearestParent(root reflect.Type, name, found string) (place string, ok bool) {
	const tooFar = 4
	var from []string
	for step := range strings.SplitSeq(found, ".") {
		if list, _, indexed := strings.Cut(step, "["); indexed {
			from = append(from, list+"[]")
		} else if step != "" {
			from = append(from, step)
		}
	}
	nearest := 2 * tooFar
	var visit func(t reflect.Type, path []string, shared int)
	visit = func(t reflect.Type, path []string, shared int) {
		if len(path)-shared >= tooFar {
			return
		}
		for _, f := range Fields(t) {
			steps := 2 * (len(from) - shared + len(path) - shared)
			if len(path) > shared && strings.HasSuffix(path[shared], "Containers[]") {
				steps++ // "containers" is a better guess than its rarer siblings
			}
			if f.Name == name && steps < nearest {
				place, ok, nearest = strings.Join(path, "."), true, steps
			}
			step, common := f.Name, shared
			if f.Type.Kind() == reflect.Slice {
				step += "[]"
			}
			if shared == len(path) && shared < len(from) && from[shared] == step {
				common++
			}
			if f.Name != "status" {
				visit(Element(f.Type), append(path[:len(path):len(path)], step), common)
			}
		}
	}
	visit(root, nil, 0)
	return place, ok
}
