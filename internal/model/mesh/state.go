package mesh

import "github.com/muster/muster/internal/model/routing"

// Settings are what the operator says of the mesh.
type Settings struct {
	// BuiltIn is the built-in authority, if there is one.
	BuiltIn Trust
	// Default overrules Consul's default policy.
	Default Policy
	// HTTP is for every HTTP listener, of sidecars and of gateways.
	HTTP routing.HTTPOptions
	// Sidecars is nil for the defaults.
	Sidecars *Sidecars
}

// State is all that translation needs to know of the mesh beyond the services themselves.
type State struct {
	Settings
	// Plaintext turns mTLS off, and with it every rule on who may call.
	Plaintext bool
	// Access and Traffic are from Consul, and nil without it.
	Access  *Access
	Traffic *Traffic
	// Source is the name of the source that they are from.
	Source string
}

// Trust returns what peers need to know of an authority. It is the zero value for one that is not in use.
func (s State) Trust(authority Authority) Trust {
	switch {
	case authority == BuiltIn:
		return s.BuiltIn
	case authority == Consul && s.Access != nil:
		return s.Access.Trust
	}
	return Trust{}
}

// Config returns Consul's mesh entry, or the zero value without Consul.
func (s State) Config() Config {
	if s.Traffic == nil {
		return Config{}
	}
	return s.Traffic.Mesh
}

// DefaultPolicy returns the operator's policy, else Consul's, else Deny.
func (s State) DefaultPolicy() Policy {
	switch {
	case s.Default != "":
		return s.Default
	case s.Access != nil && s.Access.Default != "":
		return s.Access.Default
	}
	return Deny
}

// Config is what Consul's mesh entry asks of every proxy in the mesh. The zero value is the defaults.
type Config struct {
	// Incoming is for inbound listeners, and Outgoing for the clusters that lead to them.
	Incoming, Outgoing TLSParameters
	HTTP               InboundHTTP
	// MeshDestinationsOnly closes a transparent sidecar's connections to anything outside the mesh.
	MeshDestinationsOnly bool
}

// TLSParameters choose among TLS versions and cipher suites. Zero values are Muster's defaults.
type TLSParameters struct {
	// The versions are constants of crypto/tls.
	MinVersion, MaxVersion uint16
	// CipherSuites has Envoy's names, best first. Colons separate them, so that the value is comparable.
	CipherSuites string
}

// InboundHTTP is what an inbound listener does to a request before its rules see it.
type InboundHTTP struct {
	// SanitizeClientCert removes x-forwarded-client-cert, and sets none.
	SanitizeClientCert    bool
	SkipPathNormalization bool
	MergeSlashes          bool
	// The actions have Envoy's names, such as REJECT_REQUEST. An empty one changes nothing.
	EscapedSlashesAction, UnderscoresAction string
}
