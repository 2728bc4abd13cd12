package cli

import (
	"bytes"
	"crypto/rand"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/muster/muster/internal/text/controls"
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

// fit cuts a text that would scroll its own start off the screen, and ends it with a hint in that case.
func (t terminal) fit(text, hint string) string {
	var kept strings.Builder
	room := t.rows - 2
	for line := range strings.Lines(text) {
		width := utf8.RuneCountInString(anyColour.ReplaceAllString(line, "")) - 1
		room -= max(1, (width+t.columns-1)/t.columns)
		if room < 0 {
			return kept.String() + hint + "\n"
		}
		kept.WriteString(line)
	}
	return text
}

// ownEscape stands for ESC in Muster's own colours and redraws until the rest of the output has been
// escaped. It is random, so that no text from elsewhere can hold it.
var ownEscape = rand.Text()

// stream is standard output or standard error. All output goes through one, so that no command can
// show a control character from a catalog, a server or a proxy.
type stream struct {
	*controls.Writer
	file *os.File
}

func newStream(file *os.File) stream { return stream{controls.NewWriter(styledFile{file}), file} }

// styledFile is a writer that turns each [ownEscape] into ESC.
type styledFile struct{ file *os.File }

func (s styledFile) Write(text []byte) (int, error) {
	if _, err := s.file.Write(bytes.ReplaceAll(text, []byte(ownEscape), []byte("\x1b"))); err != nil {
		return 0, err
	}
	return len(text), nil
}

// envoyOutput returns where Envoy is to write one of its own streams. On a terminal it is escaped. Elsewhere Envoy gets the
// file itself, so that its logs never wait for Muster and outlast a Muster that is killed.
func envoyOutput(file *os.File) io.Writer {
	if out := newStream(file); terminalOf(out).rows > 0 {
		return out
	}
	return file
}
