package controls

import (
	"strings"
	"testing"
)

func TestTheResultIsTheSameWhereverWritesAreSplit(t *testing.T) {
	for text, want := range map[string]string{
		"plain\ttext\n":            "plain\ttext\n",
		"é 日本 😀 שלום a\u200db\n":   "é 日本 😀 שלום a\u200db\n",
		"\x00\x1b[2J\r\x7f\n":      `\u0000\u001b[2J\u000d\u007f` + "\n",
		"\u0080\u009b\u009f":       `\u0080\u009b\u009f`,
		"\u202e\u2066\u061c\u2029": `\u202e\u2066\u061c\u2029`,
		"\x9b2J \xe2\x80 \xf0.":    `\ufffd2J \ufffd\ufffd \ufffd.`,
	} {
		for split := range len(text) + 1 {
			var got strings.Builder
			w := NewWriter(&got)
			for _, part := range []string{text[:split], text[split:]} {
				if count, err := w.Write([]byte(part)); count != len(part) || err != nil {
					t.Errorf("writing %q gives %d and %v", part, count, err)
				}
			}
			if got.String() != want {
				t.Errorf("%q, split at %d: got %q, want %q", text, split, got.String(), want)
			}
		}
	}
}
