// Package sorting sorts by a comparison function, and keeps equal elements in their order.
//
// It stands in for the functions of package slices, which put a copy of the whole algorithm into the
// program for each type of element: half a megabyte in all, which every podherd process holds in memory.
package sorting

import (
	"iter"
	"slices"
	"sort"
)

// Sort is [slices.SortStableFunc].
func Sort[S ~[]E, E any](list S, compare func(a, b E) int) {
	sort.SliceStable(list, func(i, j int) bool { return compare(list[i], list[j]) < 0 })
}

// Sorted is [slices.SortedStableFunc].
func Sorted[E any](all iter.Seq[E], compare func(a, b E) int) []E {
	list := slices.Collect(all)
	Sort(list, compare)
	return list
}
