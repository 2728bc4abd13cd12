package page

import "github.com/muster/muster/catalog"

// tone says how healthy something is. It is the name of a colour in the style sheet.
type tone string

const (
	// good is for what is known to work.
	good tone = "good"
	// idle is for what is not in use, or of which nothing is known.
	idle tone = "idle"
	warn tone = "warn"
	bad  tone = "bad"
)

// troubled reports whether something of this tone needs attention.
func (t tone) troubled() bool { return t == warn || t == bad }

// urgency orders tones: it is higher the more attention one needs.
func (t tone) urgency() int {
	switch t {
	case bad:
		return 2
	case warn:
		return 1
	}
	return 0
}

// state is the verdict that a row shows: a few words in a colour, and perhaps a sentence on why.
type state struct {
	Tone          tone
	Label, Detail string
}

func severityTone(severity catalog.Severity) tone {
	if severity == catalog.SeverityWarning {
		return warn
	}
	return bad
}

// tally counts the rows of a list: all of them, and those of each tone but idle.
type tally struct{ All, Good, Warn, Bad int }

func (t tally) Troubled() int { return t.Warn + t.Bad }

func (t tally) GoodOrWarn() int { return t.Good + t.Warn }

// Known counts the rows that are not idle.
func (t tally) Known() int { return t.Good + t.Troubled() }

func tallyOf[T row](all []T) tally {
	t := tally{All: len(all)}
	for _, r := range all {
		switch r.State().Tone {
		case good:
			t.Good++
		case warn:
			t.Warn++
		case bad:
			t.Bad++
		}
	}
	return t
}
