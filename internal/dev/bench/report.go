package bench

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const reportFile, chartFile = "results.md", "chart.svg"

// Report writes the tables and the chart for the results that are saved in dir, and prints a summary.
func Report(dir string, out io.Writer) error {
	results, err := loadResults(dir)
	if err != nil {
		return err
	}
	var settings []string
	rowsBySetting := map[string][]string{}
	var sections strings.Builder
	verdicts, summary := map[string]int{}, [][]string{{"Row", "Figure", "Measured", "Target", "Verdict"}}
	for _, r := range results {
		if rowsBySetting[r.Setting] == nil {
			settings = append(settings, r.Setting)
		}
		rowsBySetting[r.Setting] = append(rowsBySetting[r.Setting], r.Row)
		sections.WriteString(r.markdown())
		for _, t := range r.Targets {
			_, verdict := r.judge(t)
			if verdicts[verdict]++; verdict != "" {
				summary = append(summary, append([]string{"`" + r.Row + "`"}, r.targetCells(t)...))
			}
			if verdict == missed {
				fmt.Fprintf(out, "MISSED in %s: %s\n", r.Row, strings.Join(r.targetCells(t)[:3], " | "))
			}
		}
	}
	page := "# Benchmark results\n\nFigures are medians, with the least and the most in brackets.\n\n"
	for _, setting := range settings {
		if len(settings) > 1 {
			page += "For " + strings.Join(rowsBySetting[setting], ", ") + ": "
		}
		page += setting + ".\n\n"
	}
	page += "![The main figures as bars](" + chartFile + ")\n\n" + table(summary)
	page += strings.TrimSuffix(sections.String(), "\n")
	err = errors.Join(os.WriteFile(filepath.Join(dir, reportFile), []byte(page), 0o644),
		os.WriteFile(filepath.Join(dir, chartFile), []byte(chart(results)), 0o644))
	if err == nil {
		fmt.Fprintf(out, "Targets: %d met, %d missed, %d not measured. See %s and %s in %s.\n",
			verdicts[met], verdicts[missed], verdicts[unmeasured], reportFile, chartFile, dir)
	}
	return err
}

func (r *result) markdown() string {
	text := fmt.Sprintf("## %s\n\n`-rows %s`. %s\n\n", r.Title, r.Row, r.Method)
	head := []string{"Subject", "runs"}
	for _, m := range r.Columns {
		head = append(head, string(m))
	}
	figures := [][]string{append(head, "CPU s: subject / MongoDB / search / Redis")}
	for _, s := range r.Subjects {
		line := []string{s.Name, strconv.Itoa(len(s.Runs))}
		for _, m := range r.Columns {
			line = append(line, withSpread(s.values(m)))
		}
		var split []string
		for _, m := range []metric{subjectCPU, mongoCPU, searchCPU, redisCPU} {
			split = append(split, figure(quantile(s.values(m), 0.5)))
		}
		figures = append(figures, append(line, strings.Join(split, " / ")))
	}
	targets := [][]string{{"Figure", "Measured", "Target", "Verdict"}}
	for _, t := range r.Targets {
		targets = append(targets, r.targetCells(t))
	}
	text += table(figures) + table(targets)
	if r.Stolen > 0.05 {
		text += fmt.Sprintf("**The machine's host took %.0f%% of the cores: repeat this row.**\n\n", 100*r.Stolen)
	}
	for _, failure := range r.Failures {
		text += "**FAILED**\n\n    " + strings.ReplaceAll(failure, "\n", "\n    ") + "\n\n"
	}
	return text
}

func (r *result) targetCells(t target) []string {
	got, verdict := r.judge(t)
	what, unit, bound := fmt.Sprintf("%s: %s", t.Metric, t.Subject), "", ""
	if t.Versus != "" {
		what, unit = what+" ÷ "+t.Versus, "x"
	}
	if t.AtLeast != 0 {
		bound = fmt.Sprintf("at least %g%s", t.AtLeast, unit)
	} else if t.AtMost != 0 {
		bound = fmt.Sprintf("at most %g%s", t.AtMost, unit)
	}
	if verdict == unmeasured {
		unit = ""
	}
	shown := figure(got)
	if verdict == missed && shown == figure(t.AtLeast+t.AtMost) { // rounding would hide the miss
		shown = strconv.FormatFloat(got, 'g', 5, 64)
	}
	return []string{what, shown + unit, bound, verdict}
}

// table pads its cells, to be read on a terminal too. The first line is the head, and a head alone makes no table.
func table(lines [][]string) string {
	if len(lines) < 2 {
		return ""
	}
	widths := make([]int, len(lines[0]))
	for _, line := range lines {
		for i, cell := range line {
			widths[i] = max(widths[i], len([]rune(cell)))
		}
	}
	var rule []string
	for _, width := range widths {
		rule = append(rule, strings.Repeat("-", width))
	}
	var text strings.Builder
	for _, line := range slices.Insert(lines, 1, rule) {
		for i, cell := range line {
			fmt.Fprintf(&text, "| %-*s ", widths[i], cell)
		}
		text.WriteString("|\n")
	}
	return text.String() + "\n"
}

func withSpread(values []float64) string {
	text := figure(quantile(values, 0.5))
	if len(values) > 1 {
		text += fmt.Sprintf(" (%s–%s)", figure(slices.Min(values)), figure(slices.Max(values)))
	}
	return text
}

// figure keeps three digits, or all those before the point.
func figure(v float64) string {
	switch {
	case math.IsNaN(v):
		return "–"
	case v >= 100:
		return whole(int(math.Round(v)))
	}
	return strconv.FormatFloat(math.Round(v*1e4)/1e4, 'g', 3, 64)
}

func whole(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", whole(n/1000), n%1000)
}
