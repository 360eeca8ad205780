package bench

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

const (
	chartWidth, chartMargin = 760, 16
	barsLeft, barsWidth     = 190, 480
	lineHeight, barHeight   = 22, 16
)

// chart draws a panel of bars for each charted figure: the median as the bar, and the spread as a line.
func chart(results []*result) string {
	var panels strings.Builder
	y := chartMargin
	for _, r := range results {
		for _, m := range r.Charted {
			y = r.drawPanel(&panels, m, y)
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" `+
		`font-family="sans-serif" font-size="13" fill="#1f2328">
<title>Driftless benchmark</title>
<rect width="%[1]d" height="%[2]d" fill="#fff"/>
%[3]s</svg>
`, chartWidth, y, panels.String())
}

// drawPanel returns where the next one starts.
func (r *result) drawPanel(svg *strings.Builder, m metric, y int) int {
	var longest float64
	for _, s := range r.Subjects {
		longest = slices.Max(append(s.values(m), longest))
	}
	if longest == 0 {
		return y
	}
	better := "less"
	if m == rate {
		better = "more"
	}
	fmt.Fprintf(svg, `<text x="%d" y="%d"><tspan font-weight="bold">%s:</tspan> %s, %s is better</text>`+"\n",
		chartMargin, y+barHeight-3, html.EscapeString(r.Title), html.EscapeString(string(m)), better)
	for _, s := range r.Subjects {
		values := s.values(m)
		if len(values) == 0 {
			continue
		}
		y += lineHeight
		colour := "#afb8c1"
		if strings.HasPrefix(s.Name, driftless) {
			colour = "#2f81f7"
		}
		median, scale := quantile(values, 0.5), barsWidth/longest
		least, most := barsLeft+slices.Min(values)*scale, barsLeft+slices.Max(values)*scale
		fmt.Fprintf(svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`,
			barsLeft-8, y+barHeight-3, html.EscapeString(s.Name))
		fmt.Fprintf(svg, `<rect x="%d" y="%d" width="%.1f" height="%d" fill="%s"/>`,
			barsLeft, y, max(1, median*scale), barHeight, colour)
		fmt.Fprintf(svg, `<path d="M%.1f %dH%.1f" stroke="#1f2328"/>`, least, y+barHeight/2, most)
		fmt.Fprintf(svg, `<text x="%.1f" y="%d">%s</text>`+"\n", most+6, y+barHeight-3, figure(median))
	}
	return y + lineHeight + chartMargin
}
