// Package secretfile reads tokens, passwords, keys and certificates from files, each within its
// size limit. No error holds any of a file's content.
package secretfile

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/muster/muster/internal/envoyconf/xdstoken"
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

// LoadClientTLS puts a CA and a client certificate into config, from PEM files. An empty path leaves
// that part of config as it is.
func LoadClientTLS(config *tls.Config, caFile, certFile, keyFile string) error {
	if caFile != "" {
		roots, err := read(caFile, filesize.Certificate)
		if err != nil {
			return fmt.Errorf("CA file: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM([]byte(roots)) {
			return fmt.Errorf("CA file %s holds no PEM certificate", caFile)
		}
	}
	if certFile == "" && keyFile == "" {
		return nil
	}
	if certFile == "" || keyFile == "" {
		return errors.New("a client certificate needs both its file and its key's")
	}
	chain, chainErr := read(certFile, filesize.Certificate)
	key, keyErr := read(keyFile, filesize.Certificate)
	pair, pairErr := tls.X509KeyPair([]byte(chain), []byte(key))
	if err := cmp.Or(chainErr, keyErr, pairErr); err != nil {
		return fmt.Errorf("client certificate: %w", err)
	}
	config.Certificates = []tls.Certificate{pair}
	return nil
}
