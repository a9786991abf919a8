package report

import (
	"fmt"
	"strings"
)

const absent = "n/a"

// Markdown compares one or more results, and says how they were taken.
func Markdown(results []Result) string {
	first, peers := results[0], results[1:]
	header := []string{"Median (p99)"}
	for _, r := range results {
		header = append(header, r.Agent)
	}
	for _, r := range peers {
		header = append(header, r.Agent+" ÷ "+first.Agent)
	}
	table := Table{header}
	shown := rows(first.Pods)
	if first.Joined {
		shown = joinedRows(first.Pods)
	}
	for _, row := range shown {
		cells := []string{row.title + ", " + row.unit}
		for _, r := range results {
			cells = append(cells, summary(r.Samples[row.figure]))
		}
		for _, r := range peers {
			cells = append(cells, ratio(r.Samples[row.figure], first.Samples[row.figure]))
		}
		table = append(table, cells)
	}

	var versions, counts []string
	notes := ""
	for _, r := range results {
		versions = append(versions, r.Agent+" "+r.Version)
		counts = append(counts, fmt.Sprint(len(r.Samples[Start]), " for ", r.Agent))
		if r.Note != "" {
			notes += "\n" + r.Note + "\n"
		}
	}
	return fmt.Sprintf("%s\n%s on %s.\n\nSamples of each time in ms: %s. The other figures are taken once.\n"+
		"p99 is by nearest rank, so it is the slowest sample unless there are 100 or more. Ratios are of medians.\n%s",
		table, strings.Join(versions, ", "), first.Machine, strings.Join(counts, ", "), notes)
}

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
