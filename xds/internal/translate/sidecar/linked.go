package sidecar

import (
	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/xds/internal/translate"
)

// Linked is a service that a terminating gateway does the work of an inbound sidecar for.
type Linked struct {
	// Scope keeps the names of its rules apart from those of the gateway's other services.
	Scope    string
	Identity mesh.Identity
	Callers  merged.Callers
	Protocol catalog.Protocol
}

// StandIn adds the access rules of a linked service to a gateway's plan, and returns the listener that enforces them. That has no
// name, address or cluster yet. It is not [Listener.Inbound], since it has several instances to try, as a caller has.
func StandIn(plan *translate.Plan, gateway *merged.Sidecar, service Linked, c translate.Catalog) Listener {
	p := planner{Plan: *plan, authorities: c.Authorities(), http: httpOptionsOf(gateway)}
	listener := Listener{Scope: service.Scope, ForwardsChain: true}
	p.addCallerRules(&listener, service.Identity, service.Callers, translate.IsHTTP(service.Protocol), c)
	if !translate.IsHTTP(service.Protocol) {
		// The caller replaces it. Until then it says that the listener speaks no HTTP.
		listener.TCPCluster = service.Scope
	}
	*plan = p.Plan
	return p.withOptions(listener)
}
