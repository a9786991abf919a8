package report

import (
	"fmt"
	"html"
	"strings"
)

// Sizes in pixels.
const (
	columns    = 2
	panelWidth = 390
	nameWidth  = 62
	longestBar = 220
	lineHeight = 18
	panelGap   = 16
)

// The plot has no background, so each colour is a middle tone that shows on white and on black.
const (
	ink       = "#7a828c"
	ourBar    = "#2f81f7"
	theirBars = "#9aa1a9"
)

// Plot draws the medians of one or more results as SVG: a panel for each figure, each on a scale of its own from 0.
func Plot(results []Result) string {
	all := rows(results[0].Pods)
	panelHeight := (1+len(results))*lineHeight + panelGap
	height := (len(all)+columns-1)/columns*panelHeight + lineHeight
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d"`+
		` font-family="system-ui, sans-serif" font-size="12" fill="%s">`+"\n", columns*panelWidth, height, ink)
	svg.WriteString("<title>Time, memory and CPU of each agent</title>\n")
	for i, row := range all {
		fmt.Fprintf(&svg, `<g transform="translate(%d %d)">`+"\n", i%columns*panelWidth+4, i/columns*panelHeight+lineHeight)
		svg.WriteString(panel(row, results))
		svg.WriteString("</g>\n")
	}
	fmt.Fprintf(&svg, `<text x="4" y="%d">Medians. Shorter is better. Each panel has its own scale.</text>`+"\n</svg>\n", height-5)
	return svg.String()
}

func panel(row row, results []Result) string {
	var most float64
	for _, r := range results {
		if samples := r.Samples[row.figure]; len(samples) > 0 {
			most = max(most, Median(samples))
		}
	}
	var svg strings.Builder
	fmt.Fprintf(&svg, `<text font-size="13" font-weight="600">%s</text>`+"\n", row.title)
	for i, r := range results {
		y, width, label, colour := (i+1)*lineHeight, 0.0, absent, theirBars
		if r.Agent == Podherd {
			colour = ourBar
		}
		fmt.Fprintf(&svg, `<text y="%d">%s</text>`, y, html.EscapeString(r.Agent))
		if samples := r.Samples[row.figure]; len(samples) > 0 {
			if most > 0 {
				width = longestBar * Median(samples) / most
			}
			label = strings.Replace(format(Median(samples))+" "+row.unit, " %", "%", 1)
			fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%.1f" height="12" rx="2" fill="%s"/>`, nameWidth, y-10, width, colour)
			width += 5
		}
		fmt.Fprintf(&svg, `<text x="%.1f" y="%d">%s</text>`+"\n", nameWidth+width, y, label)
	}
	return svg.String()
}
