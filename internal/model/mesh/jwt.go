package mesh

import (
	"time"

	"github.com/muster/muster/catalog"
)

// TokenRule is one way in which a request may prove itself: by a valid JWT of a provider, with some claims.
type TokenRule struct {
	Provider string
	Claims   []Claim
}

// Claim is a text that a token must have, at a path of keys within its payload.
type Claim struct {
	Path  []string
	Value string
}

// JWTProvider is one of Consul's jwt-provider entries: how to find and verify the tokens of an issuer.
type JWTProvider struct {
	Issuer    string
	Audiences []string
	// Keys is a JWKS with only public keys. If it is empty, they are in KeysFile on each proxy's host, or else on a Server.
	Keys, KeysFile string
	Server         KeyServer
	// With no header, parameter or cookie, a token is a bearer token or the parameter access_token.
	Headers             []TokenHeader
	Parameters, Cookies []string
	// Forward leaves the token in its header.
	Forward bool
	// PayloadHeader tells the application the payload in base64url, which PadPayload pads.
	PayloadHeader string
	PadPayload    bool
	// With 0, these two have Envoy's defaults: a minute, and no cache of verified tokens.
	ClockSkewSeconds, CachedTokens uint32
}

// TokenHeader is a header in which a token follows a prefix.
type TokenHeader struct{ Name, Prefix string }

// KeyServer is where a proxy fetches the keys of a provider. Zero durations are defaults.
type KeyServer struct {
	URL     string
	Address catalog.Address
	TLS     bool
	// The authorities that verify it are in CA, or else in the proxy's CAFile or CAVariable, or else the system's.
	CA, CAFile, CAVariable string
	// OneAddress connects to the first address of its name only.
	OneAddress bool
	// Async lets a proxy take requests before it has the keys.
	Async                                   bool
	ConnectTimeout, RequestTimeout, KeepFor time.Duration
	Retries                                 uint32
	FirstPause, LongestPause                time.Duration
}
