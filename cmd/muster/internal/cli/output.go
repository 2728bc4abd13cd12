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

	"github.com/muster/muster/catalog"
)

func marshalJSON[T any](value T) ([]byte, error) {
	var document bytes.Buffer
	encoder := json.NewEncoder(&document)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(value)
	return document.Bytes(), err
}

// printResult writes a value as JSON, or else as the text that describe makes of it.
func printResult[T any](w io.Writer, value T, asJSON bool, describe func(T) string) error {
	if !asJSON {
		_, err := io.WriteString(w, describe(value))
		return err
	}
	document, err := marshalJSON(value)
	if err == nil {
		_, err = w.Write(document)
	}
	return err
}

func table(rows [][]string) string {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = cmp.Or(printable(cell), "-")
		}
		_, _ = fmt.Fprintln(columns, strings.Join(row, "\t")) // A builder cannot fail.
	}
	_ = columns.Flush()
	return text.String()
}

func describeProblems(problems []catalog.Problem) string { return terminal{}.problems(problems) }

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
		fmt.Fprintf(&text, "%s [%s]\n  cause: %s\n  fix:   %s\n", t.paint(c, printable(p.Subject)), printable(p.Source), printable(p.Cause), printable(p.Fix))
	}
	return text.String()
}

// printable keeps a catalog's text on its line and in its column. A [stream] lets tabs and line feeds
// pass, and would escape the rest only after the columns have been measured.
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
	if count != 1 {
		noun += "s"
	}
	return strconv.Itoa(count) + " " + noun
}
