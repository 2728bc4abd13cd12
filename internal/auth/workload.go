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
	// Anyone can name an unknown key, so that prompts a fetch only this often.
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

func (k *keyring) verify(token, audience string) (w workload, err error) {
	const notNomads = "the token is not a workload identity that Nomad signed"
	parsed, err := jwt.ParseSigned(token, []jose.SignatureAlgorithm{jose.RS256, jose.EdDSA})
	if err != nil {
		return w, invalid(notNomads)
	}
	keys, err := k.find(parsed.Headers[0].KeyID)
	switch now := time.Now(); {
	case len(keys) == 0 && err != nil:
		return w, unverifiable(err)
	case len(keys) == 0 || parsed.Claims(keys[0], &w) != nil || w.Namespace == "" || w.Allocation == "":
		return w, invalid(notNomads)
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

// find also returns what the last fetch failed with.
func (k *keyring) find(id string) ([]jose.JSONWebKey, error) {
	k.mu.Lock()
	keys, age := k.keys.Key(id), time.Since(k.fetched)
	k.mu.Unlock()
	if age >= keyLifetime || len(keys) == 0 && age >= keyFetchPause {
		<-k.flight.DoChan("", func() (any, error) { k.fetch(); return nil, nil }) //nolint:nilnil // The result is in k.
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.keys.Key(id), k.err
}

func (k *keyring) fetch() {
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	var keys jose.JSONWebKeySet
	document, err := k.nomad.SigningKeys(ctx)
	if err == nil {
		err = json.Unmarshal(document, &keys)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.fetched, k.err = time.Now(), err; err == nil {
		k.keys = keys
	}
}
