package auth

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"golang.org/x/sync/singleflight"
)

const (
	// keyFetchPause is the least time between two fetches of the keys, as anyone can name an unknown one.
	keyFetchPause = 5 * time.Second
	// keyLifetime is how long a key that Nomad has withdrawn may still admit new streams.
	keyLifetime = 5 * time.Minute
	clockSkew   = time.Minute
)

// workload is what a verified identity says.
type workload struct {
	jwt.Claims
	Namespace  string `json:"nomad_namespace"`
	Job        string `json:"nomad_job_id"`
	Allocation string `json:"nomad_allocation_id"`
}

func isJWT(token string) bool {
	return strings.HasPrefix(token, "eyJ") && strings.Count(token, ".") == 2
}

// keyring has Nomad's signing keys, and keeps them through an outage.
type keyring struct {
	nomad  Nomad
	flight singleflight.Group

	mu      sync.Mutex
	keys    jose.JSONWebKeySet
	fetched time.Time
	err     error
}

// verify checks a token's signature, audience and times, and returns what it says.
func (k *keyring) verify(token, audience string) (w workload, err error) {
	const notSigned = "the token is not a workload identity that Nomad signed"
	parsed, err := jwt.ParseSigned(token, []jose.SignatureAlgorithm{jose.RS256, jose.EdDSA})
	if err != nil {
		return w, invalid(notSigned)
	}
	keys, err := k.find(parsed.Headers[0].KeyID)
	switch now := time.Now(); {
	case len(keys) == 0 && err != nil:
		return w, unverifiable(err)
	case len(keys) == 0 || parsed.Claims(keys[0], &w) != nil || w.Namespace == "" || w.Allocation == "":
		return w, invalid(notSigned)
	case !w.Audience.Contains(audience):
		return w, &Refusal{Invalid, "the workload identity is for another audience", fmt.Sprintf("it has %q, want %q", w.Audience, audience)}
	case w.Expiry == nil:
		return w, invalid("the workload identity has no expiry: give it a ttl")
	case !now.Before(w.Expiry.Time()):
		return w, expired()
	case w.NotBefore != nil && now.Add(clockSkew).Before(w.NotBefore.Time()):
		return w, invalid("the workload identity is not valid yet")
	}
	return w, nil
}

// find returns the keys with an ID, and the error of the last fetch. It fetches them first if they are old, or lack that ID.
func (k *keyring) find(id string) ([]jose.JSONWebKey, error) {
	k.mu.Lock()
	keys, age := k.keys.Key(id), time.Since(k.fetched)
	k.mu.Unlock()
	if age >= keyLifetime || len(keys) == 0 && age >= keyFetchPause {
		<-k.flight.DoChan("", func() (any, error) { return nil, k.fetch() })
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.keys.Key(id), k.err
}

func (k *keyring) fetch() error {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	var keys jose.JSONWebKeySet
	document, err := k.nomad.SigningKeys(ctx)
	if err == nil {
		err = json.Unmarshal(document, &keys)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.fetched, k.err = time.Now(), err
	if err == nil {
		k.keys = keys
	}
	return err
}
