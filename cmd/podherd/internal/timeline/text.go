package timeline

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"podherd/cmd/podherd/internal/output"
	"podherd/internal/escape"
)

const columns = 64

// Text writes the lanes, and then the list.
func (t *Timeline) Text(w io.Writer) error {
	if len(t.Items) == 0 {
		_, err := fmt.Fprintf(w, "%s: nothing has been recorded\n", escape.Line(t.title()))
		return err
	}
	l := t.layOut(columns, 1)
	column := func(at float64) int { return min(int(at+1e-6), columns) }
	drawn := make([][]byte, len(t.lanes))
	for i := range drawn {
		drawn[i] = bytes.Repeat([]byte{' '}, columns+1)
	}
	for _, bar := range l.bars {
		for x := column(bar.from); x < column(bar.to); x++ {
			drawn[bar.lane][x] = bar.char
		}
	}
	for _, mark := range l.marks {
		drawn[mark.lane][column(mark.from)] = mark.char
	}
	axis, labels := bytes.Repeat([]byte{'-'}, columns+1), bytes.Repeat([]byte{' '}, 2*columns)
	for _, at := range l.breaks {
		axis[column(at)] = '/'
	}
	for _, tick := range t.ticks(l, 1) {
		axis[column(tick.at)] = '+'
		copy(labels[column(tick.at):], tick.label)
	}

	var lanes, list output.Table
	for i, lane := range t.lanes {
		name := lane.name
		if lane.container != nil {
			name = "  " + name
		}
		lanes.Add(name, lane.role, string(drawn[i]))
	}
	lanes.Add("", "", string(axis))
	lanes.Add("", "", strings.TrimRight(string(labels), " "))
	var legend []string
	for _, k := range l.legend() {
		legend = append(legend, string(k.char)+" "+k.legend)
	}
	if len(l.breaks) > 0 {
		legend = append(legend, "/ time left out")
	}
	list.Add("TIME", "OFFSET", "WHO", "WHAT")
	for _, row := range t.rows() {
		list.Add(row[:]...)
	}

	var text strings.Builder
	fmt.Fprintf(&text, "%s\n\n", escape.Line(t.title()))
	_ = lanes.Flush(&text) // a Builder does not fail
	fmt.Fprintf(&text, "%s\n\n", strings.Join(legend, "  "))
	_ = list.Flush(&text)
	_, err := io.WriteString(w, text.String())
	return err
}
