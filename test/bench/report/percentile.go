package report

import "slices"

// Median is the middle sample, or the mean of the middle two. There must be a sample.
func Median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// p99 goes by nearest rank: the least sample that 99% of them do not exceed.
func p99(samples []float64) float64 {
	rank := (99*len(samples) + 99) / 100
	return slices.Sorted(slices.Values(samples))[rank-1]
}
