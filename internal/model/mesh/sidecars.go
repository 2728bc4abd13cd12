package mesh

import (
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
)

// Sidecars is what the operator says of every sidecar. It is immutable, and nil stands for the defaults.
type Sidecars struct {
	AccessLog fleet.AccessLog
	// Egress has the outside hosts that sidecars may reach, by name.
	Egress map[string]*Egress
}

// AccessLogWith returns the access log of a sidecar whose tag chooses a format, or with "" does not.
func (s *Sidecars) AccessLogWith(chosen fleet.LogFormat) (log fleet.AccessLog) {
	if s != nil {
		log = s.AccessLog
	}
	// A tag cannot turn off a log that the operator wants, or change the format of the operator's file.
	if log.Format == "" {
		log.Format = chosen
	}
	return log
}

// EgressNamed returns the egress that an upstream's name can mean, or nil. Whether the caller may use it is another matter.
func (s *Sidecars) EgressNamed(upstream, caller catalog.ServiceName) *Egress {
	if s == nil || upstream.Namespace != caller.Namespace || upstream.Datacenter != "" {
		return nil
	}
	return s.Egress[upstream.Name]
}

// Egress is a host outside the catalogs, which some services reach through their sidecars.
type Egress struct {
	Name string
	// Address is resolved by each sidecar. Authority is the Host header that it is sent.
	Address   catalog.Address
	Authority string
	Protocol  catalog.Protocol
	// ServerName is the name that its certificate must have, and is empty if the sidecar is to add no TLS.
	ServerName string
	// CA has the authorities that verify that certificate. Without content, nothing is dialled.
	CA fleet.File
	// Allow lists its callers. The name "*" is a whole namespace.
	Allow []catalog.ServiceName
}

// LacksAuthorities reports whether the host is to be verified, and cannot be.
func (e *Egress) LacksAuthorities() bool { return e.ServerName != "" && e.CA.Content == "" }

// Allows reports whether a service is among the callers. It is false for a nil egress.
func (e *Egress) Allows(caller catalog.ServiceName) bool {
	everyone := catalog.ServiceName{Namespace: caller.Namespace, Name: Anyone}
	return e != nil && (slices.Contains(e.Allow, caller) || slices.Contains(e.Allow, everyone))
}
