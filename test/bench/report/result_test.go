package report

import (
	"encoding/xml"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func threeResults() []Result {
	return []Result{
		{Agent: Podherd, Version: "1", Machine: "a box", Pods: 7, Samples: map[Figure][]float64{Start: {90, 100, 300}, Stop: {50, 50}, ManyCPU: {0}}},
		{Agent: Kubelet, Version: "2", Machine: "a box", Pods: 7, Samples: map[Figure][]float64{Start: {300, 500}, Stop: {25, 25}, ManyCPU: {0}}},
		{Agent: Podman, Version: "3", Machine: "a box", Pods: 7, Samples: map[Figure][]float64{Start: {200}}, Note: "No sidecars."},
	}
}

func TestMarkdown(t *testing.T) {
	got := regexp.MustCompile(` +`).ReplaceAllString(Markdown(threeResults()), " ")
	for _, want := range []string{
		"| Median (p99) | podherd | kubelet | podman | kubelet ÷ podherd | podman ÷ podherd |\n",
		"| File written → app running, ms | 100 (300) | 400 (500) | 200 | 4.00× | 2.00× |\n",
		"gone, ms | 50 (50) | 25 (25) | n/a | 0.50× | n/a |\n",
		"| Node CPU with 7 pods, probed, % of a core | 0 | 0 | n/a | n/a | n/a |\n",
		"podherd 1, kubelet 2, podman 3 on a box.\n",
		"3 for podherd, 2 for kubelet, 1 for podman.",
		"\nNo sidecars.\n",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
	if alone := Markdown(threeResults()[:1]); strings.Contains(alone, "÷") {
		t.Errorf("one agent has a ratio:\n%s", alone)
	}
}

func TestPlot(t *testing.T) {
	type bar struct {
		Width float64 `xml:"width,attr"`
	}
	type group struct {
		Texts []string `xml:"text"`
		Bars  []bar    `xml:"rect"`
	}
	var plot struct {
		Panels []group `xml:"g"`
	}
	if err := xml.Unmarshal([]byte(Plot(threeResults())), &plot); err != nil {
		t.Fatal(err)
	}
	want := []group{
		{
			[]string{"File written → app running", Podherd, "100 ms", Kubelet, "400 ms", Podman, "200 ms"},
			[]bar{{longestBar / 4}, {longestBar}, {longestBar / 2}},
		},
		{
			[]string{"Node CPU with 7 pods, probed", Podherd, "0% of a core", Kubelet, "0% of a core", Podman, "n/a"},
			[]bar{{0}, {0}},
		},
	}
	if diff := cmp.Diff(want, []group{plot.Panels[0], plot.Panels[len(plot.Panels)-1]}); diff != "" {
		t.Error(diff)
	}
}

func TestComparable(t *testing.T) {
	if err := Comparable(threeResults()); err != nil {
		t.Error(err)
	}
	for want, change := range map[string]func(*Result){
		"podherd was measured with 7 pods, and podman with 8":  func(r *Result) { r.Pods = 8 },
		"podherd was measured on a box, and podman on another": func(r *Result) { r.Machine = "another" },
	} {
		results := threeResults()
		change(&results[2])
		if err := Comparable(results); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
