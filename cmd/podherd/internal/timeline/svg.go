package timeline

import (
	"fmt"
	"html"
	"io"
	"strings"
	"unicode/utf8"

	"podherd/internal/escape"
	"podherd/lifecycle"
)

const (
	svgWidth   = 1000.0
	margin     = 20.0
	laneHeight = 40.0
	barHeight  = 14.0
	rowHeight  = 17.0
	// charWidth is that of a 12 px monospaced font, and smallWidth of a 10 px one.
	charWidth, smallWidth = 7.3, 6.1

	textColour, dimColour, gridColour = "#24292f", "#57606a", "#d8dee4"
)

type canvas struct{ strings.Builder }

// xml makes any text safe as an element's content: escape.Line leaves only characters that XML allows.
func xml(text string) string { return html.EscapeString(escape.Line(text)) }

func (c *canvas) text(x, y float64, size int, colour, text string) {
	if text != "" {
		fmt.Fprintf(c, `<text x="%.1f" y="%.1f" font-size="%d" fill="%s">%s</text>`+"\n", x, y, size, colour, xml(text))
	}
}

func (c *canvas) rect(x, y, width, height float64, colour, tooltip string) {
	fmt.Fprintf(c, `<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f" fill="%s"`, x, y, width, height, colour)
	if tooltip == "" {
		c.WriteString("/>\n")
	} else {
		fmt.Fprintf(c, "><title>%s</title></rect>\n", xml(tooltip))
	}
}

func shorten(text string, most int) string {
	if runes := []rune(escape.Line(text)); len(runes) > most {
		return string(runes[:max(0, most-3)]) + "..."
	}
	return text
}

// SVG writes a picture of the lanes, with the list below it.
func (t *Timeline) SVG(w io.Writer) error {
	var c canvas
	c.text(margin, 30, 14, textColour, t.title())
	y := 50.0
	if len(t.Items) > 0 {
		y = t.drawList(&c, t.drawLanes(&c, y))
	}
	_, err := fmt.Fprintf(w, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]g" height="%[2]g" viewBox="0 0 %[1]g %[2]g" font-family="'DejaVu Sans Mono', Menlo, Consolas, monospace">
<title>%[3]s</title>
<rect width="%[1]g" height="%[2]g" fill="#ffffff"/>
%[4]s</svg>
`, svgWidth, y, xml("Timeline of "+t.Subject), c.String())
	return err
}

func (t *Timeline) drawLanes(c *canvas, top float64) (bottom float64) {
	const longestName = 32
	names := 0
	for _, lane := range t.lanes {
		names = max(names, min(longestName, len(lane.name)))
	}
	roles := margin + charWidth*float64(names+2)
	left := roles + smallWidth*float64(len("sidecar")+2)
	l := t.layOut(svgWidth-left-110, 7)
	bottom = top + laneHeight*float64(len(t.lanes))
	barTop := func(lane int) float64 { return top + laneHeight*float64(lane+1) - barHeight - 6 }

	for _, tick := range t.ticks(l, smallWidth) {
		c.rect(left+tick.at, top+12, 1, bottom-top-6, gridColour, "")
		c.text(left+tick.at, bottom+18, 10, dimColour, tick.label)
	}
	for i, lane := range t.lanes {
		c.text(margin, barTop(i)+11, 12, textColour, shorten(lane.name, longestName))
		c.text(roles, barTop(i)+11, 10, dimColour, lane.role)
	}
	for _, bar := range l.bars {
		c.rect(left+bar.from, barTop(bar.lane), bar.to-bar.from, barHeight, bar.colour, bar.legend)
	}
	for _, at := range l.breaks {
		c.rect(left+at-2, top+12, 4, bottom-top-12, "#ffffff", "a quiet time is left out")
		c.text(left+at-6, bottom+6, 10, dimColour, "//")
	}
	free := make([]float64, len(t.lanes)) // where each lane's last label ends
	for _, mark := range l.marks {
		s, x := t.Items[mark.step], left+mark.from
		c.rect(x-1, barTop(mark.lane)-3, 2.5, barHeight+6, mark.colour, t.offset(mark.step)+" "+s.Message)
		label := markLabel(s.Moment)
		width := smallWidth * float64(len(label))
		if mark.style == signalled || mark.style == killed { // its exit often follows at once
			x -= width
		}
		if x = max(x, min(free[mark.lane], x+width)); label != "" && x >= free[mark.lane] {
			c.text(x, barTop(mark.lane)-6, 10, mark.colour, label)
			free[mark.lane] = x + width + 5
		}
	}
	x := left
	for _, k := range l.legend() {
		if k == started || k == signalled || k == killed || k == exited || k == crashed {
			continue // these have labels
		}
		c.rect(x, bottom+32, 10, 10, k.colour, "")
		c.text(x+15, bottom+41, 10, dimColour, k.legend)
		x += smallWidth*float64(len(k.legend)) + 32
	}
	return bottom + 56
}

func markLabel(m lifecycle.Moment) string {
	switch m.Kind {
	case lifecycle.MomentStarted:
		return "start"
	case lifecycle.MomentSignal, lifecycle.MomentKill:
		return m.Name
	case lifecycle.MomentExited:
		return fmt.Sprint("exit ", ExitCode(m))
	default:
		return ""
	}
}

func (t *Timeline) drawList(c *canvas, y float64) (bottom float64) {
	c.rect(margin, y, svgWidth-2*margin, 1, gridColour, "")
	rows := t.rows()
	var widths [3]int
	for _, row := range rows {
		for i := range widths {
			widths[i] = max(widths[i], utf8.RuneCountInString(row[i]))
		}
	}
	y += 6
	for _, row := range rows {
		x := margin
		y += rowHeight
		for i, width := range widths {
			c.text(x, y, 12, dimColour, row[i])
			x += charWidth * float64(width+2)
		}
		c.text(x, y, 12, textColour, shorten(row[3], int((svgWidth-margin-x)/charWidth)))
	}
	return y + margin
}
