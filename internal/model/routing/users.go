package routing

import (
	"crypto/sha1" //nolint:gosec // Only its size is used.
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
)

// User is one line of an htpasswd file.
type User struct {
	Name string
	// SHA1 is the password's digest in base64.
	SHA1 string
}

// ParseUser reads NAME:{SHA}DIGEST, the one kind of hash that Envoy has. No error quotes the hash.
func ParseUser(line string) (User, error) {
	name, hash, found := strings.Cut(strings.TrimSpace(line), ":")
	if !found {
		return User{}, errors.New("want USER:HASH")
	}
	digest, isSHA := strings.CutPrefix(hash, "{SHA}")
	if !isSHA {
		return User{}, fmt.Errorf("the password of user %q is not hashed with SHA-1, the only hash that Envoy has: "+
			"make it with htpasswd -s, or use forward auth", name)
	}
	user := User{name, digest}
	return user, user.validate()
}

// UnmarshalText reads a line as [ParseUser] does.
func (u *User) UnmarshalText(text []byte) (err error) {
	*u, err = ParseUser(string(text))
	return err
}

func (u User) validate() error {
	if u.Name == "" || u.Name[0] == '#' || strings.ContainsFunc(u.Name, func(r rune) bool { return r <= ' ' || r > '~' || r == ':' }) {
		return fmt.Errorf("%q is not a user's name", u.Name)
	}
	digest, err := base64.StdEncoding.DecodeString(u.SHA1)
	isDigest := err == nil && len(digest) == sha1.Size && len(u.SHA1) == base64.StdEncoding.EncodedLen(sha1.Size)
	return Ensure(isDigest, "the hash of user %q is not a SHA-1 digest in base64", u.Name)
}
