package traefikimport

import (
	"slices"
	"strings"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/text/controls"
)

// Outcome is what became of some of Traefik's options.
type Outcome int

// The outcomes, in the order in which a report lists them.
const (
	// Closed options may be access rules and are not carried over, so their listeners refuse all traffic.
	Closed Outcome = iota
	// Lost options are not carried over, or not in full.
	Lost
	// ToDo options are carried over, and need something of the operator.
	ToDo
	// Needless options ask for what Muster does anyway, or only tune Traefik itself.
	Needless
)

var headings = []string{
	Closed:   `Not carried over, and may be access rules. Each listener with the key "closed" refuses all traffic until you remove it:`,
	Lost:     "Not carried over:",
	ToDo:     "Before you start Muster:",
	Needless: "Not needed in Muster:",
}

// Note says the same of some options. It has their names, and never a secret.
type Note struct {
	Outcome Outcome
	Options []string
	Text    string
}

// Report lists all that an import did not simply carry over.
type Report []Note

func (r *Report) add(outcome Outcome, option, text string) {
	i := slices.IndexFunc(*r, func(n Note) bool { return n.Outcome == outcome && n.Text == text })
	if i < 0 {
		i, *r = len(*r), append(*r, Note{Outcome: outcome, Text: text})
	}
	(*r)[i].Options = lists.AppendNew((*r)[i].Options, option)
}

// String returns the notes under the headings of their outcomes, or "" if there are none.
func (r Report) String() string {
	var parts []string
	for outcome, heading := range headings {
		var lines []string
		for _, note := range r {
			if note.Outcome == Outcome(outcome) {
				lines = append(lines, "  "+printable(strings.Join(note.Options, ", ")), "    "+printable(note.Text))
			}
		}
		if len(lines) > 0 {
			parts = append(parts, heading+"\n"+strings.Join(lines, "\n")+"\n")
		}
	}
	return strings.Join(parts, "\n")
}

// printable escapes what would end a comment or steer a terminal.
func printable(text string) string {
	return strings.ReplaceAll(string(controls.Escape([]byte(text))), "\n", `\n`)
}
