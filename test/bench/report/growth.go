package report

import (
	"cmp"
	"fmt"
	"slices"
)

// Growth compares the cost of each pod in runs of several sizes with that in the smallest. There must be a result.
func Growth(results []Result) string {
	results = slices.SortedFunc(slices.Values(results), func(a, b Result) int { return cmp.Compare(a.Pods, b.Pods) })
	smallest, larger := results[0], results[1:]
	header := []string{"podherd's own cost for each pod"}
	for _, r := range results {
		header = append(header, fmt.Sprint(r.Pods, " pods"))
	}
	for _, r := range larger {
		header = append(header, fmt.Sprintf("%d ÷ %d", r.Pods, smallest.Pods))
	}
	table := Table{header}
	for _, row := range []row{
		{StartPerPod, "Files written → all running", "ms a pod"},
		{AgentCPUPerPod, "Agent CPU in that time", "ms a pod"},
		{NodeCPUPerPod, "Node CPU in that time", "ms a pod"},
	} {
		table = append(table, row.cells(results))
	}
	return table.String()
}
