package remote

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/muster/muster/internal/files/secretfile"
)

// TokenInterval is how often a source looks at a token's file.
const TokenInterval = time.Second

// Token is a source's credential, which may be kept in a file that changes. It is safe for concurrent use.
type Token struct {
	// file is nil for a fixed token.
	file  secretfile.TokenSource
	value atomic.Pointer[string]
}

// NewToken returns the token in the file, or the fixed one if no file is named.
func NewToken(fixed, file string) (t *Token, err error) {
	t = &Token{}
	t.value.Store(&fixed)
	if file == "" {
		return t, nil
	}
	if t.file, err = secretfile.FollowToken(file); err != nil {
		return nil, fmt.Errorf("token file: %w", err)
	}
	t.Reload()
	return t, nil
}

// Value returns the token as it was last read.
func (t *Token) Value() string { return *t.value.Load() }

// CanChange reports whether the token comes from a file.
func (t *Token) CanChange() bool { return t.file != nil }

// Reload reads the file again. While that holds no token, as during a rewrite, the last one stays:
// the catalog will say if it is no good.
func (t *Token) Reload() (changed bool) {
	if t.file == nil {
		return false
	}
	token, err := t.file()
	if err != nil {
		return false
	}
	return *t.value.Swap(&token) != token
}
