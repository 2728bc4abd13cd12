package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode/utf8"
)

// table is text in aligned columns. Its first row has the headings.
type table struct {
	rows    [][]string
	colours []colour
}

func newTable(headings ...string) *table { return &table{[][]string{headings}, []colour{bold}} }

// add appends a row, in which the highlighted column is to have a colour. Empty cells become "-".
func (t *table) add(c colour, cells ...string) {
	for i, cell := range cells {
		cells[i] = cmp.Or(printable(cell), "-")
	}
	t.rows, t.colours = append(t.rows, cells), append(t.colours, c)
}

// dropUnless removes the column with a heading, unless it is wanted.
func (t *table) dropUnless(wanted bool, heading string) {
	if wanted {
		return
	}
	column := slices.Index(t.rows[0], heading)
	for i := range t.rows {
		t.rows[i] = slices.Delete(t.rows[i], column, column+1)
	}
}

func (t *table) String() string {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range t.rows {
		_, _ = fmt.Fprintln(columns, strings.Join(row, "\t")) // A builder cannot fail.
	}
	_ = columns.Flush()
	return text.String()
}

// highlight returns the table with colours for the headings and for the column under one of them.
// They are added after the layout, which would count their bytes as width.
func (t *table) highlight(screen terminal, heading string) string {
	lines := strings.Split(t.String(), "\n")
	column, start := slices.Index(t.rows[0], heading), strings.Index(lines[0], heading)
	lines[0] = screen.paint(t.colours[0], lines[0])
	for i := 1; i < len(t.rows); i++ {
		line, cell := []rune(lines[i]), t.rows[i][column]
		lines[i] = string(line[:start]) + screen.paint(t.colours[i], cell) + string(line[start+utf8.RuneCountInString(cell):])
	}
	return strings.Join(lines, "\n")
}

// servingCell says in a word whether an instance gets traffic.
func servingCell(serving, standby bool) string {
	if standby {
		return "standby"
	}
	return yesOrNo(serving)
}

func yesOrNo(yes bool) string {
	if yes {
		return "yes"
	}
	return "no"
}
