package secretfile

import (
	"fmt"
	"os"
	"strings"

	"github.com/muster/muster/internal/envoyconf/xdstoken"
	"github.com/muster/muster/internal/files/filesize"
)

// TokenSource returns a token as it is now.
type TokenSource func() (string, error)

// FixedToken returns the source of a token that never changes.
func FixedToken(token string) TokenSource {
	return func() (string, error) { return token, nil }
}

// FollowToken returns a source that reads the file at each call, and fails unless the file holds a
// token now. A pipe is read only once, since it gives its content only once.
func FollowToken(path string) (TokenSource, error) {
	first, err := ReadToken(path)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return FixedToken(first), nil
	}
	return func() (string, error) { return ReadToken(path) }, nil
}

// ReadToken returns the one word that a file holds.
func ReadToken(path string) (string, error) {
	text, err := read(path, filesize.Token)
	if err != nil {
		return "", err
	}
	return ParseToken(path, text)
}

// ParseToken returns the one word of a text. Its errors call the text by origin.
func ParseToken(origin, text string) (string, error) {
	token := strings.TrimSpace(text)
	if token == "" {
		return "", fmt.Errorf("%s is empty", origin)
	}
	if len(text) > int(filesize.Token) || !xdstoken.IsWord(token) {
		return "", fmt.Errorf("%s does not hold a token: want one word of ASCII, of at most %s", origin, filesize.Token)
	}
	return token, nil
}
