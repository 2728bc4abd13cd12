package remote

import (
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/muster/muster/internal/files/filesize"
)

// TokenInterval is how often a source looks at a token's file.
const TokenInterval = time.Second

// Token is a credential that may be kept in a file that changes. It is safe for concurrent use.
type Token struct {
	file  string
	value atomic.Pointer[string]
}

// NewToken returns the token in the file, or without one the fixed value.
func NewToken(fixed, file string) (*Token, error) {
	t := &Token{file: file}
	t.value.Store(&fixed)
	_, err := t.Reload()
	return t, err
}

// Value is the token as last read.
func (t *Token) Value() string { return *t.value.Load() }

// CanChange reports whether the token comes from a file.
func (t *Token) CanChange() bool { return t.file != "" }

// Reload keeps the old token while the file is missing or empty, as it is during a rewrite.
func (t *Token) Reload() (changed bool, err error) {
	if t.file == "" {
		return false, nil
	}
	data, err := filesize.Token.ReadFile(t.file)
	if err != nil {
		return false, fmt.Errorf("token file: %w", err)
	}
	token := strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff"))
	if token == "" {
		return false, fmt.Errorf("token file %s is empty", t.file)
	}
	return *t.value.Swap(&token) != token, nil
}
