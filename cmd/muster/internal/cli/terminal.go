package cli

import (
	"io"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"
)

// terminal describes the screen that output goes to. The zero value is a pipe or a file, which gets plain text.
type terminal struct {
	rows, columns int
	coloured      bool
	// maxProxies limits how many proxies a status lists, unless it is 0.
	maxProxies int
}

// terminalOf returns the terminal behind one of a command's streams, or the zero value if there is none.
func terminalOf(w io.Writer) terminal {
	out, ok := w.(stream)
	if !ok || os.Getenv("TERM") == "dumb" {
		return terminal{}
	}
	size, err := unix.IoctlGetWinsize(int(out.file.Fd()), unix.TIOCGWINSZ)
	if err != nil {
		return terminal{}
	}
	if size.Row == 0 || size.Col == 0 {
		size.Row, size.Col = 24, 80
	}
	return terminal{rows: int(size.Row), columns: int(size.Col), coloured: os.Getenv("NO_COLOR") == ""}
}

// colour is an ANSI sequence, without the ESC that starts it.
type colour string

const (
	plain  colour = ""
	reset  colour = "[0m"
	bold   colour = "[1m"
	red    colour = "[31m"
	green  colour = "[32m"
	yellow colour = "[33m"
)

var anyColour = regexp.MustCompile(ownEscape + `\[\d*m`)

func (t terminal) paint(c colour, text string) string {
	if !t.coloured || c == plain {
		return text
	}
	return ownEscape + string(c) + text + ownEscape + string(reset)
}

// fit cuts a text that would scroll its own start off the screen.
func (t terminal) fit(text string) string {
	var kept strings.Builder
	room := t.rows - 2
	for line := range strings.Lines(text) {
		width := utf8.RuneCountInString(anyColour.ReplaceAllString(line, "")) - 1
		room -= max(1, (width+t.columns-1)/t.columns)
		if room < 0 {
			return kept.String() + "(more without --watch)\n"
		}
		kept.WriteString(line)
	}
	return text
}
