package yamlfile

import (
	"bytes"
	"errors"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

var cleaner = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "", "\u200b", "", "\u00a0", " ")

// Text cleans the content of a file that is not YAML, as [Decode] does one that is.
func Text(name string, data []byte) (string, error) {
	text, line, err := normalize(data)
	if err != nil {
		return "", &Error{Position{File: name, Line: line}, err}
	}
	return text, nil
}

// normalize undoes what editors, Windows and copying from a web page do to a file. On failure it
// gives the line.
func normalize(data []byte) (text string, line int, err error) {
	if order, ok := utf16Order(data); ok {
		if data, err = unicode.UTF16(order, unicode.IgnoreBOM).NewDecoder().Bytes(data); err != nil {
			return "", 1, err
		}
	}
	text = strings.TrimSuffix(cleaner.Replace(string(data)), "\x1a")
	for row := range strings.Lines(text) {
		line++
		if strings.ContainsRune(row, 0) {
			return "", line, errors.New("the file holds NUL bytes: it is not text, or was cut short by a crash")
		}
		if !utf8.ValidString(row) {
			return "", line, errors.New("this line is not valid UTF-8: save the file as UTF-8")
		}
	}
	return text, 0, nil
}

func utf16Order(data []byte) (unicode.Endianness, bool) {
	switch {
	case len(data) < 2:
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), data[0] != 0 && data[1] == 0:
		return unicode.LittleEndian, true
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}), data[0] == 0 && data[1] != 0:
		return unicode.BigEndian, true
	}
	return unicode.BigEndian, false
}
