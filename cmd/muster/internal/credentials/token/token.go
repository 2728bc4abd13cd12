// Package token reads a secret from a file. No error holds any of its content.
package token

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/muster/muster/internal/envoyconf/xdstoken"
	"github.com/muster/muster/internal/files/filesize"
)

const longest = int(filesize.Token)

// Source gives the token as it is now.
type Source func() (string, error)

// Fixed is a token that never changes.
func Fixed(token string) Source { return func() (string, error) { return token, nil } }

// Follow fails unless the file holds a token now. The source reads it again each time, but for a
// pipe, which gives its content once.
func Follow(path string) (Source, error) {
	first, err := Read(path)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return Fixed(first), nil
	}
	return func() (string, error) { return Read(path) }, nil
}

// Read returns the one word that a file holds.
func Read(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, int64(longest)+1))
	if err != nil {
		return "", err
	}
	return Parse(path, string(data))
}

// Parse returns the one word of a text, which the origin names in errors.
func Parse(origin, text string) (string, error) {
	token := strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	if token == "" {
		return "", fmt.Errorf("%s is empty", origin)
	}
	if len(text) > longest || !xdstoken.IsWord(token) {
		return "", fmt.Errorf("%s does not hold a token: want one word of ASCII, of at most %d KiB", origin, longest>>10)
	}
	return token, nil
}
