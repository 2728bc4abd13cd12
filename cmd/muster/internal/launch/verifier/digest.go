package verifier

import (
	"crypto/hmac"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/icholy/digest"
)

// nonceLife is how long a client may use one challenge. It then gets another, without asking its user.
const nonceLife = 5 * time.Minute

// digest answers 200 to the right response to one of its own challenges, and otherwise 401 with a new challenge.
func (v *verifier) digest(w http.ResponseWriter, r *http.Request) {
	realm, secret, _ := strings.Cut(r.Header.Get(hashHeader), ":")
	challenge := digest.Challenge{Realm: realm, Algorithm: "MD5", QOP: []string{"auth"}}
	given, err := digest.ParseCredentials(r.Header.Get("Authorization"))
	if err == nil && given.Username == r.Header.Get(userHeader) && sameTarget(given.URI, r.Header.Get(targetHeader)) {
		challenge.Nonce = given.Nonce
		right, err := digest.Digest(&challenge, digest.Options{
			Method: r.Header.Get(methodHeader), URI: given.URI, Count: given.Nc, Cnonce: given.Cnonce, A1: secret,
		})
		// A client that knows the password, and whose nonce will not do, is told so and tries again by itself.
		challenge.Stale = err == nil && hmac.Equal([]byte(right.Response), []byte(given.Response))
		if challenge.Stale && v.isFresh(given.Nonce) && v.nonces.advance(given.Nonce, given.Nc) {
			return
		}
	}
	challenge.Nonce = v.nonce(time.Now().Unix(), rand.Text())
	w.Header().Set("WWW-Authenticate", challenge.String())
	w.WriteHeader(http.StatusUnauthorized)
}

// sameTarget reports whether credentials are for a request's target, whose path Envoy has cleaned.
func sameTarget(signed, asked string) bool {
	a, errA := url.ParseRequestURI(signed)
	b, errB := url.ParseRequestURI(asked)
	return signed == asked || errA == nil && errB == nil && path.Clean(a.Path) == path.Clean(b.Path) && a.RawQuery == b.RawQuery
}

// nonce returns a signed nonce, so that a challenge costs no memory until it has been met.
func (v *verifier) nonce(issued int64, random string) string {
	text := fmt.Sprint(issued, ".", random)
	return fmt.Sprintf("%s.%.16x", text, v.sign(text))
}

// isFresh reports whether the verifier has issued a nonce lately.
func (v *verifier) isFresh(nonce string) bool {
	seconds, rest, _ := strings.Cut(nonce, ".")
	random, _, _ := strings.Cut(rest, ".")
	issued, err := strconv.ParseInt(seconds, 10, 64)
	return err == nil && time.Since(time.Unix(issued, 0)) < nonceLife && hmac.Equal([]byte(nonce), []byte(v.nonce(issued, random)))
}

// nonceCounts has the highest count with which each nonce has been used, so that a request cannot be sent again.
type nonceCounts struct {
	mu      sync.Mutex
	highest *lru.Cache[string, int]
}

// advance records a use, and reports whether its count is higher than all before.
func (n *nonceCounts) advance(nonce string, count int) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if last, _ := n.highest.Get(nonce); count <= last {
		return false
	}
	n.highest.Add(nonce, count)
	return true
}
