package verifier

import (
	"context"
	"net/http"
	"time"

	"github.com/tg123/go-htpasswd"
)

const (
	// longestPassword bounds the work of the hashes whose cost grows with the password. It is htpasswd's own limit.
	longestPassword = 256
	// longestWait is how long a check may wait for its turn.
	longestWait = 15 * time.Second
)

// basic answers 200 to the right password, 401 to any other, and 429 if the check did not get its turn.
func (v *verifier) basic(w http.ResponseWriter, r *http.Request) {
	name, password, given := r.BasicAuth()
	if !given || len(password) > longestPassword {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	user, hash := r.Header.Get(userHeader), r.Header.Get(hashHeader)
	key := v.sign(name, password, user, hash)
	if _, known := v.right.Get(key); known {
		return
	}
	asker := asker{r.Header.Get(serviceHeader), r.Header.Get(routeHeader), r.Header.Get(clientHeader)}
	// A page's requests come together, and share one check. It goes on if the first of them leaves.
	result := v.checks.DoChan(key, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), longestWait)
		defer cancel()
		right := false
		err := v.queue.run(ctx, asker, func() { right = matches(hash, password) && name == user })
		if right {
			v.right.Add(key, struct{}{})
		}
		return right, err
	})
	select {
	case <-r.Context().Done():
		w.WriteHeader(http.StatusServiceUnavailable)
	case checked := <-result:
		if checked.Err != nil {
			w.Header().Set("Retry-After", "1")
			http.Error(w, "too many passwords are waiting to be checked", http.StatusTooManyRequests)
		} else if !checked.Val.(bool) {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}
}

// parsers are those of the hashes that package routing admits. The library's own list would take an unknown hash for plain text.
var parsers = []htpasswd.PasswdParser{htpasswd.AcceptBcrypt, htpasswd.AcceptMd5, htpasswd.AcceptSha, htpasswd.AcceptCryptSha}

func matches(hash, password string) bool {
	// The library panics on some odd salts, and that must not end the gateway.
	defer func() { _ = recover() }()
	for _, parse := range parsers {
		if parsed, err := parse(hash); err == nil && parsed != nil {
			return parsed.MatchesPassword(password)
		}
	}
	return false
}
