// Package controls escapes the characters with which text could steer a terminal or disguise itself.
//
// These are the C0 and C1 controls other than tab and line feed, DEL, the bidi controls, and Unicode's
// line and paragraph separators. Each is written as \uXXXX, which keeps its meaning inside a string of
// JSON, YAML or HCL. A byte that is not UTF-8 is written as \ufffd.
package controls

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"sync"
	"unicode"
	"unicode/utf8"
)

func isControl(r rune) bool {
	if r < utf8.RuneSelf {
		return unicode.IsControl(r) && r != '\n' && r != '\t'
	}
	return r == utf8.RuneError || unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Escape returns the text with its control characters escaped, or the same slice if it has none.
func Escape(text []byte) []byte {
	at := bytes.IndexFunc(text, isControl)
	if at < 0 {
		return text
	}
	var escaped []byte
	for ; at >= 0; at = bytes.IndexFunc(text, isControl) {
		r, size := utf8.DecodeRune(text[at:])
		escaped = fmt.Appendf(append(escaped, text[:at]...), `\u%04x`, r)
		text = text[at+size:]
	}
	return append(escaped, text...)
}

// Writer escapes all that is written through it. It is safe for concurrent use.
type Writer struct {
	to io.Writer

	mu sync.Mutex
	// partial is the start of a character whose other bytes have yet to be written.
	partial []byte
}

// NewWriter returns a writer that passes each write on at once, up to its last whole character.
func NewWriter(to io.Writer) *Writer { return &Writer{to: to} }

// Write escapes data and passes it on. It counts the bytes that it was given, not those of their escapes.
func (w *Writer) Write(data []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	text := data
	if len(w.partial) > 0 {
		text = slices.Concat(w.partial, data)
	}
	end := wholeCharacters(text)
	w.partial = slices.Clone(text[end:])
	if _, err := w.to.Write(Escape(text[:end])); err != nil {
		return 0, err
	}
	return len(data), nil
}

// wholeCharacters is the length of the text without a last character that is cut short.
func wholeCharacters(text []byte) int {
	for start := max(0, len(text)-utf8.UTFMax+1); start < len(text); start++ {
		if !utf8.FullRune(text[start:]) {
			return start
		}
	}
	return len(text)
}
