package conformance

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// An outcome is one entry of Ginkgo's JSON report.
type outcome struct {
	Groups  []string `json:"ContainerHierarchyTexts"`
	Text    string   `json:"LeafNodeText"`
	Kind    string   `json:"LeafNodeType"`
	State   string
	Failure struct{ Message string }
}

// parseReport returns the outcome of each test by its full name. Tests outside the focus are there too, as skipped.
func parseReport(text []byte) (map[string]outcome, error) {
	var suites []struct{ SpecReports []outcome }
	if err := json.Unmarshal(text, &suites); err != nil {
		return nil, fmt.Errorf("read Ginkgo's report: %w", err)
	}
	outcomes := map[string]outcome{}
	for _, suite := range suites {
		for _, o := range suite.SpecReports {
			name := strings.Join(slices.Concat(o.Groups, []string{o.Text}), " ")
			// Of two tests with one name, the worse counts.
			if earlier, twin := outcomes[name]; o.Kind == "It" && (!twin || earlier.State == "passed") {
				outcomes[name] = o
			}
		}
	}
	return outcomes, nil
}

// judge returns a line for each chosen test, and one of totals. A test that skipped itself or never ran has failed.
func judge(chosen []string, outcomes map[string]outcome) (text string, failed int) {
	var lines strings.Builder
	passed := 0
	for _, name := range chosen {
		o, excuse := outcomes[name], reasonFor(name, excused)
		cause := fmt.Sprintf("%s: %.400s", o.State, strings.Join(strings.Fields(o.Failure.Message), " "))
		switch {
		case o.State == "passed":
			passed++
			fmt.Fprintf(&lines, "passed   %s\n", name)
		case o.State == "failed" && excuse != "":
			fmt.Fprintf(&lines, "excused  %s\n         %s; %s\n", name, excuse, cause)
		case o.State == "":
			cause = "not in the report"
			fallthrough
		default:
			failed++
			fmt.Fprintf(&lines, "FAILED   %s\n         %s\n", name, cause)
		}
	}
	fmt.Fprintf(&lines, "Of %d tests, %d passed, %d failed, and %d failed with an excuse.\n", len(chosen), passed, failed, len(chosen)-passed-failed)
	return lines.String(), failed
}
