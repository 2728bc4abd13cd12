// Package jwks reads the sets of keys that verify JWTs.
package jwks

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/go-jose/go-jose/v4"
)

// PublicKeys returns the public keys for signatures in a JWKS, written anew: a key that Envoy could not read would make it
// reject those of every provider. The error says why there is none, or which key is the first that was skipped.
func PublicKeys(text string) (keys string, skipped error) {
	var given struct{ Keys []json.RawMessage }
	if err := json.Unmarshal([]byte(text), &given); err != nil {
		return "", errors.New(`it is not a JWKS, which is JSON of the form {"keys": [...]}`)
	}
	var set jose.JSONWebKeySet
	for i, raw := range given.Keys {
		var key jose.JSONWebKey
		err := key.UnmarshalJSON(raw)
		if err == nil && key.Use == "enc" {
			continue
		}
		public := jose.JSONWebKey{Key: key.Public().Key, KeyID: key.KeyID, Algorithm: key.Algorithm}
		if err == nil && verifiesInEnvoy(public) {
			set.Keys = append(set.Keys, public)
		} else if skipped == nil {
			skipped = fmt.Errorf("key %d is not an RSA key of 2,048 bits or more, an EC key or an Ed25519 key, with an alg that fits it", i+1)
		}
	}
	if len(set.Keys) == 0 {
		return "", cmp.Or(skipped, errors.New("it has no key for signatures"))
	}
	written, err := json.Marshal(set)
	return string(written), cmp.Or(err, skipped)
}

func verifiesInEnvoy(key jose.JSONWebKey) bool {
	names := func(algorithms ...string) bool {
		return key.Algorithm == "" || slices.Contains(algorithms, key.Algorithm)
	}
	switch public := key.Key.(type) {
	case *rsa.PublicKey:
		isSound := public.N.Bit(0) == 1 && public.N.BitLen() >= 2048 && public.N.BitLen() <= 8192 && (public.E == 3 || public.E == 65537)
		return isSound && names("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")
	case *ecdsa.PublicKey:
		return names(map[string]string{"P-256": "ES256", "P-384": "ES384", "P-521": "ES512"}[public.Params().Name])
	case ed25519.PublicKey:
		return names("EdDSA")
	}
	return false
}
