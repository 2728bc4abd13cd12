// Package secretfile reads tokens, passwords, keys and certificates from files, each within its
// size limit. No error holds any of a file's content.
package secretfile

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/muster/muster/internal/files/filesize"
	"github.com/muster/muster/internal/files/filewatch"
	"github.com/muster/muster/internal/files/textfile"
)

func read(path string, limit filesize.Limit) (string, error) {
	data, err := limit.ReadFile(path)
	return textfile.Decode(data), err
}

// ReadPassword returns a file's text without the line ending at its end. Spaces are part of a password.
func ReadPassword(path string) (string, error) {
	text, err := read(path, filesize.Token)
	password := strings.TrimRight(text, "\r\n")
	switch {
	case err != nil:
		return "", err
	case password == "":
		return "", fmt.Errorf("%s is empty", path)
	case strings.ContainsRune(password, 0):
		return "", fmt.Errorf("%s holds NUL bytes: save it as UTF-8", path)
	}
	return password, nil
}

// ReadSettled returns the text of a file that is read again at each change, or
// [filewatch.ErrBeingWritten]. It refuses a pipe, since opening one might block.
func ReadSettled(path string, limit filesize.Limit, now time.Time) (string, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a regular file", path)
	}
	data, err := filewatch.ReadSettled(path, limit, now, filewatch.WriterPatience)
	return textfile.Decode(data), err
}
