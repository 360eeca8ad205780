package main

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/driftless-sync/driftless/mapping"
)

func (a *app) printf(format string, args ...any) {
	_, _ = fmt.Fprint(a.stdout, a.redact(fmt.Sprintf(format, args...)))
}

func (a *app) printJSON(value any) error {
	encoder := json.NewEncoder(a.stdout)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

func (a *app) printNotes(notes []string) {
	for _, note := range notes {
		a.printf("  - %s\n", plain(note))
	}
}

// table aligns rows of cells.
type table struct {
	*tabwriter.Writer
}

func (a *app) newTable(headings ...string) table {
	t := table{tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)}
	t.row(headings...)
	return t
}

func (t table) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = plain(cell)
	}
	_, _ = fmt.Fprintln(t, strings.Join(cells, "\t"))
}

// plain quotes text from documents or servers if it could break a line or steer the terminal.
func plain(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }) {
		return strconv.Quote(text)
	}
	return text
}

func located(index, key string) string { return mapping.Location{Index: index, Key: key}.String() }

func number(n int64) string { return strconv.FormatInt(n, 10) }

func counted(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}
