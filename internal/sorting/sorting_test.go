package sorting

import (
	"cmp"
	"slices"
	"testing"
)

func TestEqualElementsKeepTheirOrder(t *testing.T) {
	var numbers []int
	for n := range 100 {
		numbers = append(numbers, n)
	}
	byLastDigit := func(a, b int) int { return cmp.Compare(a%10, b%10) }
	want := slices.SortedStableFunc(slices.Values(numbers), byLastDigit)
	if got := Sorted(slices.Values(numbers), byLastDigit); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
