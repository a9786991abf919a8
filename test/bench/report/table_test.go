package report

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestTable(t *testing.T) {
	table := Table{{"Step", "All", "Each"}}
	table.Add("a → b", 12345.6, 0.256)
	table.Add("short", 45.67)
	table.Add("edges", 99.96, 7)
	want := `| Step  |   All | Each |
|-------|------:|-----:|
| a → b | 12346 | 0.26 |
| short |  45.7 |      |
| edges |   100 |    7 |
`
	if diff := cmp.Diff(want, table.String()); diff != "" {
		t.Error(diff)
	}
}

func TestPercentiles(t *testing.T) {
	for _, c := range []struct{ count, median, p99 float64 }{
		{1, 1, 1}, {2, 1.5, 2}, {7, 4, 7}, {99, 50, 99}, {100, 50.5, 99}, {101, 51, 100}, {200, 100.5, 198},
	} {
		var samples []float64
		for value := c.count; value > 0; value-- {
			samples = append(samples, value)
		}
		if median, high := Median(samples), p99(samples); median != c.median || high != c.p99 {
			t.Errorf("1 to %v: median %v and p99 %v, want %v and %v", c.count, median, high, c.median, c.p99)
		}
		if samples[0] != c.count {
			t.Errorf("1 to %v: the samples were reordered", c.count)
		}
	}
}
