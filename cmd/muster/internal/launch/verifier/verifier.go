// Package verifier does, for the Envoy beside it, the parts of authentication that Envoy has no means for: it checks
// passwords against slow hashes, speaks digest auth, and tries regular expressions on the names of headers.
//
// It has no configuration. The gateway's script, auth.lua in package filters, sends the hash or the expression with each
// question, so the answers depend on nothing but the routes that Envoy has, and on no server.
package verifier

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"runtime"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"
)

// The headers of a question, besides the client's Authorization.
const (
	// userHeader names the user whose hash is in hashHeader. The credentials may name another.
	userHeader = "X-User"
	hashHeader = "X-Hash"
	// These say whose turn a check takes.
	serviceHeader = "X-Service"
	routeHeader   = "X-Route"
	clientHeader  = "X-Client"
	// These are of the client's request.
	methodHeader = "X-Method"
	targetHeader = "X-Target"
)

// cacheSize is the number of entries in each of the verifier's caches.
const cacheSize = 10_000

// verifier has the state that outlasts a question, all of which is bounded.
type verifier struct {
	// secret keys the cache of passwords, so that it holds nothing to guess one from, and signs nonces.
	secret []byte
	// right has the credentials that have matched their hash.
	right  *lru.Cache[string, struct{}]
	checks singleflight.Group
	queue  *queue

	nonces  *nonceCounts
	regexes *lru.Cache[string, *regexp.Regexp]
}

func newVerifier() *verifier {
	// With two workers or more, no one service has them all. Half of the processors are left to Envoy.
	workers := max(2, runtime.GOMAXPROCS(0)/2)
	return &verifier{
		secret: []byte(rand.Text()), right: newCache[struct{}](cacheSize), queue: newQueue(workers),
		nonces: &nonceCounts{highest: newCache[int](cacheSize)}, regexes: newCache[*regexp.Regexp](cacheSize / 10),
	}
}

func newCache[V any](size int) *lru.Cache[string, V] {
	cache, _ := lru.New[string, V](size) // It fails only for a size below 1.
	return cache
}

// Serve answers Envoy until ctx ends or the listener fails. It believes whoever can reach the listener.
func Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{Handler: newVerifier().handler(), Protocols: new(http.Protocols), ReadHeaderTimeout: time.Minute}
	server.Protocols.SetUnencryptedHTTP2(true)
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); ctx.Err() == nil {
		return fmt.Errorf("password verifier: %w", err)
	}
	return nil
}

func (v *verifier) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /basic", v.basic)
	mux.HandleFunc("POST /digest", v.digest)
	mux.HandleFunc("POST /match", v.match)
	return mux
}

// sign returns a code for some texts that only this process can compute.
func (v *verifier) sign(texts ...string) string {
	mac := hmac.New(sha256.New, v.secret)
	_, _ = fmt.Fprintf(mac, "%q", texts) // A hash takes everything.
	return string(mac.Sum(nil))
}

var punctuation = regexp.MustCompile(`[^a-z0-9]`)

// match reads an expression and then the names of headers, one to a line, and answers with the names that match in their
// canonical case. A look-alike matches too, since a service may read X_User as X-User.
func (v *verifier) match(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	text, names, _ := strings.Cut(string(body), "\n")
	regex, known := v.regexes.Get(text)
	if err == nil && !known {
		text = strings.Clone(text) // The cache must not keep the whole body.
		regex, err = regexp.Compile(text)
	}
	if err != nil {
		w.WriteHeader(http.StatusInternalServerError)
		return
	}
	if !known {
		v.regexes.Add(text, regex)
	}
	for name := range strings.FieldsSeq(names) {
		plain := punctuation.ReplaceAllString(name, "-")
		if regex.MatchString(http.CanonicalHeaderKey(name)) || plain != name && regex.MatchString(http.CanonicalHeaderKey(plain)) {
			_, _ = fmt.Fprintln(w, name) // Envoy fails the request if the answer is cut short.
		}
	}
}
