package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/muster/muster/catalog"
)

// marshalJSON encodes a value as indented JSON, and leaves <, > and & as they are.
func marshalJSON[T any](value T) ([]byte, error) {
	var document bytes.Buffer
	encoder := json.NewEncoder(&document)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(value)
	return document.Bytes(), err
}

// printResult writes a value to a command's output as JSON, or else as the text that describe makes of it.
func printResult[T any](command *cobra.Command, value T, asJSON bool, describe func(terminal, T) string) error {
	w := command.OutOrStdout()
	if !asJSON {
		_, err := io.WriteString(w, describe(terminalOf(w), value))
		return err
	}
	document, err := marshalJSON(value)
	if err == nil {
		_, err = w.Write(document)
	}
	return err
}

func withSeverity(problems []catalog.Problem, severity catalog.Severity) []catalog.Problem {
	return slices.DeleteFunc(slices.Clone(problems), func(p catalog.Problem) bool { return p.Severity != severity })
}

// problems lists the errors, and then the warnings.
func (t terminal) problems(problems []catalog.Problem) string {
	if len(problems) == 0 {
		return t.paint(green, "No problems.") + "\n"
	}
	var lists []string
	if found := withSeverity(problems, catalog.SeverityError); len(found) > 0 {
		lists = append(lists, t.problemList("Errors:", found, red))
	}
	if found := withSeverity(problems, catalog.SeverityWarning); len(found) > 0 {
		lists = append(lists, t.problemList("Warnings:", found, yellow))
	}
	return strings.Join(lists, "\n")
}

func (t terminal) problemList(heading string, problems []catalog.Problem, c colour) string {
	var text strings.Builder
	text.WriteString(heading + "\n")
	for _, p := range problems {
		fmt.Fprintf(&text, "%s [%s]\n", t.paint(c, printable(p.Subject)), printable(p.Source))
		fmt.Fprintf(&text, "  cause: %s\n  fix:   %s\n", printable(p.Cause), printable(p.Fix))
	}
	return text.String()
}

// printable escapes what would move a catalog's text off its line or out of its column. A [stream] is not enough for that:
// it lets tabs and line feeds pass, and escapes the rest only after the columns have been measured.
func printable(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return safe.String()
}

// printableLines is printable for an error, which may have several lines. The later ones are
// indented, so that a line feed in a name cannot start what looks like another message.
func printableLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = printable(strings.ReplaceAll(line, "\t", "  "))
	}
	return strings.Join(lines, "\n  ")
}

func plural(count int, noun string) string {
	return strconv.Itoa(count) + " " + english.PluralWord(count, noun, "")
}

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
