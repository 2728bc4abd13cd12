package config

import (
	"encoding"
	"fmt"
	"time"

	"github.com/muster/muster/internal/ca"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/text/choice"
)

// Mesh is how traffic between sidecars is protected. The zero value acts as mTLS.
type Mesh string

// PlaintextMesh is no protection at all.
const PlaintextMesh Mesh = "plaintext"

// UnmarshalText reads a mode.
func (m *Mesh) UnmarshalText(text []byte) error {
	return choice.Parse(m, text, "a mesh mode", "mtls", PlaintextMesh)
}

// Policy is what holds for a caller that no rule is about.
type Policy mesh.Policy

// UnmarshalText reads a policy.
func (p *Policy) UnmarshalText(text []byte) error {
	return choice.Parse((*mesh.Policy)(p), text, "a policy", mesh.Allow, mesh.Deny)
}

// CA is the built-in certificate authority. There is one if Dir is set.
type CA struct {
	Dir         string      `yaml:"dir"`
	TrustDomain TrustDomain `yaml:"trust_domain"`
	LeafTTL     LeafTTL     `yaml:"leaf_ttl"`
}

// Folder is where its files are.
func (c CA) Folder() ca.Folder { return ca.Folder{Path: c.Dir, Domain: string(c.TrustDomain)} }

// TrustDomain is the host of SPIFFE names.
type TrustDomain string

// UnmarshalText reads a domain.
func (d *TrustDomain) UnmarshalText(text []byte) error {
	*d = TrustDomain(text)
	return ca.CheckDomain(string(text))
}

// LeafTTL is how long a leaf lives. The zero value leaves that to the CA.
type LeafTTL time.Duration

// UnmarshalText reads a lifetime that leaves time to renew.
func (l *LeafTTL) UnmarshalText(text []byte) error {
	ttl, err := time.ParseDuration(string(text))
	if err != nil || ttl < 2*time.Second || ttl > 365*24*time.Hour {
		return fmt.Errorf("%q is not a leaf's lifetime: want from 2s to 8760h, such as 24h", text)
	}
	*l = LeafTTL(ttl)
	return nil
}

var meshSettings = []setting{
	{"mesh", Rules, one, "traffic between sidecars is `mtls|plaintext` (default mtls)",
		parsed(func(c *Config) encoding.TextUnmarshaler { return &c.Mesh })},
	{"default-policy", Rules, one, "verdict on callers that no rule is about: `allow|deny` (default Consul's, else deny)",
		parsed(func(c *Config) encoding.TextUnmarshaler { return &c.DefaultPolicy })},
	{"ca-dir", Rules | Authority, one, "the built-in CA's files are in `DIR`",
		text(func(c *Config) *string { return &c.CA.Dir })},
	{"trust-domain", Rules | Authority, one, "the built-in CA's `DOMAIN` in SPIFFE names (default its certificate's; ca init makes one up)",
		parsed(func(c *Config) encoding.TextUnmarshaler { return &c.CA.TrustDomain })},
	{"leaf-ttl", Rules | Authority, one, "the built-in CA's leaves live for `DURATION` (default 24h)",
		parsed(func(c *Config) encoding.TextUnmarshaler { return &c.CA.LeafTTL })},
}
