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
		{Agent: Podherd, Version: "1", Machine: "a box", Runtime: "runc 1", Pods: 7, Samples: map[Figure][]float64{Start: {90, 100, 300}, Stop: {50, 50}, ManyCPU: {0}}},
		{Agent: Kubelet, Version: "2", Machine: "a box", Runtime: "runc 1", Pods: 7, Samples: map[Figure][]float64{Start: {300, 500}, Stop: {25, 25}, ManyCPU: {0}}},
		{Agent: Podman, Version: "3", Machine: "a box", Runtime: "runc 1", Pods: 7, Samples: map[Figure][]float64{Start: {200}}, Note: "No sidecars."},
	}
}

func floorAndCrun() []Result {
	return []Result{
		{Agent: Floor, Version: "4", Machine: "a box", Runtime: "runc 1", Pods: 7, Samples: map[Figure][]float64{Start: {60}}},
		{Agent: Crun, Version: "1", Machine: "a box", Runtime: "crun 5", Pods: 7, Samples: map[Figure][]float64{Start: {70}, Stop: {40}}},
	}
}

func wantInMarkdown(t *testing.T, results []Result, parts ...string) {
	t.Helper()
	got := regexp.MustCompile(` +`).ReplaceAllString(Markdown(results), " ")
	for _, want := range parts {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
}

func TestMarkdown(t *testing.T) {
	wantInMarkdown(t, threeResults(),
		"| Median (p99) | podherd | kubelet | podman | kubelet ÷ podherd | podman ÷ podherd |\n",
		"| File written → app running, ms | 100 (300) | 400 (500) | 200 | 4.00× | 2.00× |\n",
		"gone, ms | 50 (50) | 25 (25) | n/a | 0.50× | n/a |\n",
		"| Node CPU with 7 pods, probed, % of a core | 0 | 0 | n/a | n/a | n/a |\n",
		"podherd 1, kubelet 2, podman 3 on a box, runc 1.\n",
		"3 for podherd, 2 for kubelet, 1 for podman.",
		"\nNo sidecars.\n",
	)
	if alone := Markdown(threeResults()[:1]); strings.Contains(alone, "÷") {
		t.Errorf("one agent has a ratio:\n%s", alone)
	}
}

func TestTheFloorAndCrunAreInNoRatio(t *testing.T) {
	wantInMarkdown(t, append(threeResults()[:2], floorAndCrun()...),
		"| Median (p99) | podherd | kubelet | kubelet ÷ podherd | bare client | podherd with crun |\n",
		"| File written → app running, ms | 100 (300) | 400 (500) | 4.00× | 60 | 70 |\n",
		"gone, ms | 50 (50) | 25 (25) | 0.50× | n/a | 40 |\n",
		"kubelet 2, a bare client of containerd 4, podherd 1 with crun 5 on a box, runc 1.\n",
	)
	wantInMarkdown(t, floorAndCrun(),
		"| Median (p99) | bare client | podherd with crun |\n",
		"| File written → app running, ms | 60 | 70 |\n",
	)
}

func TestMarkdownOfJoinedNodes(t *testing.T) {
	wantInMarkdown(t, []Result{
		{Agent: Podherd, Pods: 7, Joined: true, Samples: map[Figure][]float64{Start: {100}, ManyStart: {2}, ManyRequests: {4}}},
		{Agent: Kubelet, Pods: 7, Joined: true, Samples: map[Figure][]float64{Start: {900}, ManyStart: {7}, ManyRequests: {8}}},
	},
		"| Pod created → Running at the API server, ms | 100 | 900 | 9.00× |\n",
		"| Deployment scaled to 7 pods → all ready, s | 2 | 7 | 3.50× |\n",
		"| API requests to start a pod of the Deployment, mean | 4 | 8 | 2.00× |\n",
	)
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
	if err := Comparable(append(threeResults(), floorAndCrun()...)); err != nil {
		t.Error(err)
	}
	for want, change := range map[string]func(*Result){
		"podherd was measured with 7 pods, and podman with 8":      func(r *Result) { r.Pods = 8 },
		"podherd was measured on a box, and podman on another":     func(r *Result) { r.Machine = "another" },
		"podherd was measured with runc 1, and podman with runc 2": func(r *Result) { r.Runtime = "runc 2" },
	} {
		results := threeResults()
		change(&results[2])
		if err := Comparable(results); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
