package measure

import (
	"fmt"
	"math"
	"strings"
)

// Table prints as Markdown.
type Table struct {
	title string
	rows  [][]string
}

// NewTable returns a table that has only its head.
func NewTable(title string, columns ...string) *Table {
	return &Table{title: title, rows: [][]string{columns}}
}

// Add appends a row.
func (t *Table) Add(cells ...string) { t.rows = append(t.rows, cells) }

// String ends with an empty line.
func (t *Table) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "### %s\n\n", t.title)
	for i, row := range t.rows {
		fmt.Fprintf(&text, "| %s |\n", strings.Join(row, " | "))
		if i == 0 {
			fmt.Fprintf(&text, "|%s\n", strings.Repeat("---|", len(row)))
		}
	}
	return text.String() + "\n"
}

// Targets is a table of what was aimed at, and whether it was reached.
type Targets struct{ *Table }

// NewTargets returns one with no rows.
func NewTargets(title string) Targets {
	return Targets{NewTable(title, "Measure", "Target", "Measured", "Result")}
}

// AtLeast judges the median. The unit follows each number as it is: "x", or " MiB".
func (t Targets) AtLeast(measure string, got Samples, least float64, unit string) {
	t.judge(measure, fmt.Sprintf("at least %g%s", least, unit), got, unit, got.Median() >= least)
}

// AtMost is like AtLeast.
func (t Targets) AtMost(measure string, got Samples, most float64, unit string) {
	t.judge(measure, fmt.Sprintf("at most %g%s", most, unit), got, unit, got.Median() <= most)
}

func (t Targets) judge(measure, target string, got Samples, unit string, met bool) {
	switch {
	case math.IsNaN(got.Median()):
		t.Add(measure, target, got.String(), "not measured")
	case met:
		t.Add(measure, target, got.String()+unit, "met")
	default:
		t.Add(measure, target, got.String()+unit, "**missed**")
	}
}
