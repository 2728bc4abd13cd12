package mesh

import "github.com/muster/muster/internal/model/routing"

// Settings are the operator's.
type Settings struct {
	// BuiltIn is the built-in authority, if there is one.
	BuiltIn Trust
	// Default overrules Consul's default policy.
	Default Policy
	// HTTP is for every HTTP listener, of sidecars and of gateways.
	HTTP routing.HTTPOptions
}

// State is all that translation needs to know of the mesh beyond the services themselves.
type State struct {
	Settings
	// Plaintext turns mTLS off, and with it every rule on who may call.
	Plaintext bool
	// These are nil without Consul.
	Access  *Access
	Traffic *Traffic
	// Source is the name of the one that they are from.
	Source string
}

// Trust is the zero value for an authority that there is not.
func (s State) Trust(authority Authority) Trust {
	switch {
	case authority == BuiltIn:
		return s.BuiltIn
	case authority == Consul && s.Access != nil:
		return s.Access.Trust
	}
	return Trust{}
}

// Config is the zero value without Consul.
func (s State) Config() Config {
	if s.Traffic == nil {
		return Config{}
	}
	return s.Traffic.Mesh
}

// DefaultPolicy is the operator's, else Consul's, else to deny.
func (s State) DefaultPolicy() Policy {
	switch {
	case s.Default != "":
		return s.Default
	case s.Access != nil && s.Access.Default != "":
		return s.Access.Default
	}
	return Deny
}
