package explain

import (
	"regexp"
	"slices"
	"time"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
)

// Survey is a view of what an xDS server serves. Each is for one question.
type Survey interface {
	Fleets() []Fleet
	// CertificateDemand is what each fleet's routes need of ACME, by its name.
	CertificateDemand() map[string]fleet.CertificateDemand
	// Unplaced are those of a service's routes that no fleet takes.
	Unplaced(*merged.Service) []PlannedRoute
	// Pools are a service's own, and then the backends that it has a part in.
	Pools(*merged.Service) []Pool
	// Upstreams are the distinct upstream listeners of a service's sidecars.
	Upstreams(*merged.Service) []UpstreamRoute
	// VirtualUpstreams are the ways of its sidecars in transparent mode, or at least those that lead to a wanted target.
	VirtualUpstreams(caller *merged.Service, wanted func(Target) bool) []UpstreamRoute
	// NamedUpstreams are the services that those sidecars list with no port, or that an intention lets them call by both names.
	NamedUpstreams(caller *merged.Service) []string
	// Egress is the one of a name in the configuration, or nil.
	Egress(name string) *Egress
	// FromService and FromFleet are where a caller would get to, if it had a way to the service.
	FromService(caller, to *merged.Service) Destination
	FromFleet(name string, to *merged.Service) Destination
}

// Fleet is a gateway fleet as it is planned.
type Fleet struct {
	*fleet.Fleet
	// OpenListeners are the listeners that are open.
	OpenListeners []Listener
	// PlannedRoutes are by listener in the order in which they are tried, and then those that are not served.
	PlannedRoutes []*PlannedRoute
}

// Listener is a gateway's listener.
type Listener struct {
	fleet.Listener
	OpenedByTags, SpeaksHTTP, HasCertificate, Patched bool
	// KeepsForwarded says that it leaves the forwarding headers as they were sent, and KeepsSpelling the path and the host.
	KeepsForwarded, KeepsSpelling bool
	// Owners say whose HTTP routes each host tries first.
	Owners routing.HostOwners
	// HasCertificateFor reports whether one of its certificates is for a server name.
	HasCertificateFor func(serverName string) bool
	// Handshake says how a connection for HTTP begins.
	Handshake func(overTLS bool, serverName string) Handshake
}

// Handshake is what a listener asks of a client before it reads from it.
type Handshake struct {
	// Options is the name of the settings.
	Options string
	fleet.TLSSettings
	// Label is what conditions on [routing.Handshake] see.
	Label string
	// Refused says that no certificate has the server name, and the settings are strict about that.
	Refused bool
}

// PlannedRoute is a [Route] with what it takes to follow a request down it.
type PlannedRoute struct {
	Route
	// Namespace is empty for a route of the operator's.
	Namespace string
	When      routing.Match
	TLS       routing.TLSMode
	// OverTLS says that an HTTP route is for a listener's requests over TLS, and not for those in plain text.
	OverTLS bool
	// PlainOnly says that a TCP route leaves TLS to others. Handshake is for one that ends TLS.
	PlainOnly bool
	Handshake Handshake
	// Port is the one that it asks for, if any.
	Port uint16
	// Rank decides, key by key, which of two routes is tried first.
	Rank    []RankKey
	Patched bool
	// Cases are tried in order. A route that is not served has none.
	Cases []Case
	// dropped is set for a route that a tag has cost, of which only the hosts are known.
	dropped *routing.DroppedRoute
}

// RankKey is one thing by which routes are ordered.
type RankKey struct {
	Score int64
	// IfLower is a clause about the route that has the lower score.
	IfLower string
}

// Case is one route of Envoy's.
type Case struct {
	routing.Outcome
	To []Destination
	// Auth are the pools that its forward auths ask.
	Auth []Destination
	// Ambiguous says that it refuses requests that a service could read as ones that an access rule is for.
	Ambiguous bool
}

// Destination is a cluster of one proxy's. Its instances are looked up only on demand.
type Destination struct {
	Target
	HostIsAddress bool
	Instances     func() []Instance
	// Crossings is nil unless it may lead through mesh gateways.
	Crossings func() []Crossing
	// Admit says whether the instances let a request in. Meets reports whether that request meets a match.
	Admit func(meets func(routing.Match) bool) Admission
}

// Admission is what the instances of a destination make of its proxy.
type Admission struct {
	Ruling
	// Guarded says that a sidecar checks who calls.
	Guarded bool
	// Status is that of the refusal, or 0 where the connection is closed.
	Status int
}

// UpstreamRoute is an upstream listener of a service's sidecars.
type UpstreamRoute struct {
	merged.Upstream
	// Via says what the application dials, where that is not the listener.
	Via   string
	Cases []Case
	// ToEgress says that an egress takes the place of the service that it names.
	ToEgress bool
}

// InstanceOf describes an endpoint, with the catalog's own verdict on it.
func InstanceOf(service *merged.Service, e merged.Endpoint) Instance {
	instance := Instance{
		Service: service.Name.String(), ID: e.ID, Node: e.Node, Source: e.Source,
		Health: e.Health, Serving: e.Serving(), Standby: e.Standby, Reason: e.Why(time.Now()),
	}
	if e.Address.Host != "" {
		instance.Address = e.Address.String()
	}
	if e.Check.Port != 0 {
		instance.Check = e.Check.String()
	}
	for _, address := range e.Dial {
		instance.Dialled = append(instance.Dialled, address.String())
	}
	return instance
}

var credentialName = regexp.MustCompile(`(?i)auth|token|key|secret|pass|cookie|session|signature|verif|credential|jwt|hmac`)

// Redacted returns a match that is safe to show: without the values of headers and parameters that are named like credentials.
func Redacted(match routing.Match) routing.Match {
	match = slices.Clone(match)
	for i, c := range match {
		if c.Value != "" && credentialName.MatchString(c.Key) {
			match[i].Value = "…"
		}
	}
	return match
}

// Surveyor is the part of an xds.Server that takes a [Survey]. The server embeds it under an unexported name,
// and it has no exported method, so only Muster's own packages can reach it, by [SurveyOf].
type Surveyor func() Survey

func (take Surveyor) survey() Survey { return take() }

// SurveyOf returns what an xds.Server serves now.
func SurveyOf(server interface{ survey() Survey }) Survey { return server.survey() }
