package verifier

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/icholy/digest"
)

// apr1 is the hash of the word "password", by OpenSSL.
const apr1 = "$apr1$salt$Xxd1irWT9ycqoYxGFn4cb."

func (v *verifier) ask(path, body string, headers ...string) *httptest.ResponseRecorder {
	request, answer := httptest.NewRequestWithContext(context.Background(), http.MethodPost, path, strings.NewReader(body)), httptest.NewRecorder()
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	v.handler().ServeHTTP(answer, request)
	return answer
}

func (v *verifier) signIn(name, password, user, hash string) int {
	credentials := http.Request{Header: http.Header{}}
	credentials.SetBasicAuth(name, password)
	return v.ask("/basic", "", "Authorization", credentials.Header.Get("Authorization"), userHeader, user, hashHeader, hash).Code
}

func TestOnlyTheUsersOwnPasswordPasses(t *testing.T) {
	v := newVerifier()
	for _, c := range []struct {
		name, password, hash string
		want                 int
	}{
		{"ann", "password", apr1, 200},
		{"ann", "passwore", apr1, 401},
		{"bob", "password", apr1, 401},
		{"ann", "password", strings.Replace(apr1, "salt", "else", 1), 401},
		{"ann", "password", "password", 401},
		{"ann", "", "", 401},
		{"ann", "password", "$6$rounds=x$salt$", 401},
	} {
		if got := v.signIn(c.name, c.password, "ann", c.hash); got != c.want {
			t.Errorf("%+v: the status is %d", c, got)
		}
	}
}

func TestARememberedPasswordNeedsNoWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := newVerifier()
		v.signIn("ann", "password", "ann", apr1)
		for range cap(v.queue.workers) {
			v.queue.workers <- struct{}{}
		}
		right, wrong := v.signIn("ann", "password", "ann", apr1), v.signIn("ann", "wrong", "ann", apr1)
		if right != http.StatusOK || wrong != http.StatusTooManyRequests {
			t.Errorf("with every worker busy, the right password gets %d and a wrong one %d", right, wrong)
		}
	})
}

func TestAFloodDelaysOthersByAFewChecks(t *testing.T) {
	flooder := asker{"shop", "admin", "192.0.2.1"}
	for _, other := range []asker{{"shop", "admin", "192.0.2.2"}, {"shop", "cart", "192.0.2.1"}, {"wiki", "admin", "192.0.2.1"}} {
		synctest.Test(t, func(t *testing.T) {
			q, start := newQueue(1), time.Now()
			check := func(who asker) error { return q.run(t.Context(), who, func() { time.Sleep(time.Second) }) }
			var flood sync.WaitGroup
			for range mostOfClient {
				flood.Go(func() { _ = check(flooder) })
			}
			synctest.Wait()
			if err := check(flooder); !errors.Is(err, errQueueFull) {
				t.Errorf("one check too many: %v", err)
			}
			// The time is that of the test's own clock.
			if err := check(other); err != nil || time.Since(start) != 2*time.Second {
				t.Errorf("%v was done after %s, with error %v", other, time.Since(start), err)
			}
			flood.Wait()
			if len(q.lines) > 0 {
				t.Errorf("%d lines are left", len(q.lines))
			}
		})
	}
}

func TestAFloodFromManyClientsIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(2)
		var flood sync.WaitGroup
		defer flood.Wait()
		for i := range mostOfService {
			flood.Go(func() {
				_ = q.run(t.Context(), asker{"shop", fmt.Sprint(i / mostOfRoute), fmt.Sprint(i)}, func() { time.Sleep(time.Second) })
			})
		}
		synctest.Wait()
		for who, want := range map[asker]error{{"shop", "0", "new"}: errQueueFull, {"shop", "new", "new"}: errQueueFull, {"wiki", "0", "0"}: nil} {
			if err := q.run(t.Context(), who, func() {}); !errors.Is(err, want) {
				t.Errorf("%v: %v, want %v", who, err, want)
			}
		}
	})
}

func TestAnOldNonceIsStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := newVerifier()
		ask := func(authorization string) *httptest.ResponseRecorder {
			return v.ask("/digest", "", "Authorization", authorization, userHeader, "ann", hashHeader, "traefik:4bd7ca9d1c370685d55395130e2f1d7e",
				methodHeader, "GET", targetHeader, "/")
		}
		challenge, err := digest.FindChallenge(ask("").Header())
		if err != nil {
			t.Fatal(err)
		}
		answer := func(count int) *httptest.ResponseRecorder {
			credentials, _ := digest.Digest(challenge, digest.Options{Method: "GET", URI: "/", Count: count, Username: "ann", Password: "password"})
			return ask(credentials.String())
		}
		fresh := answer(1)
		time.Sleep(nonceLife)
		if old := answer(2); fresh.Code != http.StatusOK || !strings.Contains(old.Header().Get("WWW-Authenticate"), "stale=true") {
			t.Errorf("a fresh nonce gets %d, and an old one %d with %v", fresh.Code, old.Code, old.Header())
		}
	})
}

func TestMatchingHeadersIncludeLookalikes(t *testing.T) {
	got := newVerifier().ask("/match", "^X-Auth-\nx-auth-user\nx_auth_user\nx-author\ncookie").Body.String()
	if want := "x-auth-user\nx_auth_user\n"; got != want {
		t.Errorf("the matches are %q, want %q", got, want)
	}
}
