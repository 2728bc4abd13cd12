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
