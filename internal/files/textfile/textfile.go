// Package textfile turns the bytes of users' files into text.
package textfile

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns a file's content as a string. A byte order mark selects UTF-8 or UTF-16, and is
// dropped. Without one the bytes stay as they are.
func Decode(data []byte) string {
	// No input fails: broken UTF-16 decodes to U+FFFD.
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return string(text)
}

// cleaner undoes what Windows, joining files and copying from a web page do to a document.
var cleaner = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "", "\u200b", "", "\u00a0", " ")

// Clean is [Decode] for a document that people edit. It makes line endings and spaces plain, and
// refuses content that is not text, with the file's name and the line.
func Clean(name string, data []byte) (string, error) {
	const endOfFile = "\x1a" // As DOS tools write it.
	text := strings.TrimSuffix(cleaner.Replace(Decode(data)), endOfFile)
	number := 0
	for line := range strings.Lines(text) {
		number++
		if strings.ContainsRune(line, 0) {
			return "", fmt.Errorf("%s:%d: the file holds NUL bytes: save it as UTF-8, or restore it if a crash cut it short", name, number)
		}
		if !utf8.ValidString(line) {
			return "", fmt.Errorf("%s:%d: this line is not valid UTF-8: save the file as UTF-8", name, number)
		}
	}
	return text, nil
}
