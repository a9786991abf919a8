package report

import (
	"fmt"
	"strings"
)

const absent = "n/a"

// Markdown compares one or more results, and says how they were taken.
func Markdown(results []Result) string {
	first := results[0]
	compared, beside := Split(results)
	header := []string{"Median (p99)"}
	for _, r := range compared {
		header = append(header, r.title())
	}
	for _, r := range afterFirst(compared) {
		header = append(header, r.title()+" ÷ "+compared[0].title())
	}
	for _, r := range beside {
		header = append(header, r.title())
	}
	table := Table{header}
	shown := rows(first.Pods)
	if first.Joined {
		shown = joinedRows(first.Pods)
	}
	for _, row := range shown {
		cells := row.cells(compared)
		for _, r := range beside {
			cells = append(cells, summary(r.Samples[row.figure]))
		}
		table = append(table, cells)
	}

	var versions, counts []string
	notes := ""
	for _, r := range results {
		versions = append(versions, r.titleWithVersion())
		counts = append(counts, fmt.Sprint(len(r.Samples[Start]), " for ", r.title()))
		if r.Note != "" {
			notes += "\n" + r.Note + "\n"
		}
	}
	return fmt.Sprintf("%s\n%s on %s, %s.\n\nSamples of each time in ms: %s. The other figures are taken once.\n"+
		"p99 is by nearest rank, so it is the slowest sample unless there are 100 or more. Ratios are of medians.\n%s",
		table, strings.Join(versions, ", "), first.Machine, first.Runtime, strings.Join(counts, ", "), notes)
}

// cells returns the row's title, each result's figure, and then each one's ratio to the first.
func (row row) cells(results []Result) []string {
	cells := []string{row.title + ", " + row.unit}
	for _, r := range results {
		cells = append(cells, summary(r.Samples[row.figure]))
	}
	for _, r := range afterFirst(results) {
		cells = append(cells, ratio(r.Samples[row.figure], results[0].Samples[row.figure]))
	}
	return cells
}

func afterFirst(results []Result) []Result { return results[min(1, len(results)):] }

func summary(samples []float64) string {
	switch len(samples) {
	case 0:
		return absent
	case 1:
		return format(samples[0])
	}
	return format(Median(samples)) + " (" + format(p99(samples)) + ")"
}

func ratio(theirs, ours []float64) string {
	if len(theirs) == 0 || len(ours) == 0 || Median(ours) == 0 {
		return absent
	}
	return fmt.Sprintf("%.2f×", Median(theirs)/Median(ours))
}
