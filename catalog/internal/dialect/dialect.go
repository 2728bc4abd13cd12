// Package dialect is what a parser of another tool's tags is given, and what it gives back. The
// parsers are in the folders below.
//
// A parser is pure, and sees one instance at a time. Whatever spans instances is settled after it:
// votes on differing definitions, pools, health, addresses and their policy.
package dialect

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/internal/model/routing"
)

// Parser reads tags for one fleet. It is safe for concurrent use.
type Parser interface {
	Read(Subject) Reading
}

// Subject is what a parser reads: the facts of one instance on which its tags' meaning depends, or of a service with no
// instance. Instances that are equal in all of this are read once.
type Subject struct {
	Service catalog.ServiceName
	// Source is the name of the source that has the service.
	Source string
	// Tags are the service's and then the instance's own, as they were registered.
	Tags       []string
	Datacenter string
	// App is set for a Marathon app's own service. The services of its further ports are not read.
	App *catalog.App
	// Container is set for a container of the Docker source.
	Container *catalog.Container
	// Connect says that the instance has an inbound sidecar.
	Connect bool
}

// Reading is what a parser returns: the routes, middlewares and backends that the tags ask for. Routes leave their
// Gateways empty.
type Reading struct {
	Routes      []routing.Route
	TCPRoutes   []routing.TCPRoute
	Middlewares []routing.Middleware
	// Memberships are the backends that the instance is in.
	Memberships []Membership
	// Mistakes are the tags that could not be honoured, or only approximately. Each has a cause, a fix and a severity.
	// The cause names the tag, and never quotes a password hash or another secret.
	Mistakes []catalog.Problem
	// Dropped are the routes that the tags ask for and do not get. See [Reading.Drop].
	Dropped []routing.DroppedRoute
}

// Membership defines a backend, and says how the instance takes part in it.
type Membership struct {
	routing.Backend
	// Address picks the pair and the port. The zero value is the instance's usual one.
	Address address.Demand
	// IPIndex picks among the IPs of a task that has several.
	IPIndex int
	// Fixed is dialled in place of the instance's own address, while the instance may get traffic.
	Fixed catalog.Address
	// Independent says that Fixed is another server, such as the one that forward auth asks. It is
	// dialled whatever becomes of the instance.
	Independent bool
	// ThroughSidecar dials the instance's inbound sidecar.
	ThroughSidecar bool
	// CheckPort is where the backend's check is made, if not on the port that carries traffic.
	CheckPort address.Port
	// Weight is nil for the instance's usual one. Zero takes it out.
	Weight *uint32
	// Fraction, if above 0, is the instance's part of all the backend's traffic. The instances with
	// none share the rest equally.
	Fraction float64
	// NeedsPassingCheck leaves the instance out unless one of its service's checks passes, in a
	// catalog that lists them.
	NeedsPassingCheck bool
}

// Report adds an error about a tag: traffic is refused, lost or sent elsewhere than it asks.
func (r *Reading) Report(tag string, cause error, fix string) {
	r.add(catalog.SeverityError, tag, cause, fix)
}

// Warn adds a warning about a tag: its traffic is served, though not in every detail as by its own tool.
func (r *Reading) Warn(tag string, cause error, fix string) {
	r.add(catalog.SeverityWarning, tag, cause, fix)
}

func (r *Reading) add(severity catalog.Severity, tag string, cause error, fix string) {
	r.Mistakes = append(r.Mistakes, catalog.Problem{Cause: fmt.Sprintf("tag %.200q: %v", tag, cause), Fix: fix, Severity: severity})
}

// Guards says whether a route or a backend may have access rules.
func (r *Reading) Guards() bool {
	return slices.ContainsFunc(r.Routes, func(route routing.Route) bool { return r.MayGuard(route.Steps) }) ||
		slices.ContainsFunc(r.TCPRoutes, func(route routing.TCPRoute) bool { return r.MayGuard(route.Steps) }) ||
		slices.ContainsFunc(r.Memberships, func(m Membership) bool { return r.MayGuard(m.Steps) })
}

// MayGuard says whether steps may hold an access rule. A middleware that another service defines may be one.
func (r *Reading) MayGuard(steps []routing.Step) bool {
	return routing.Guards(steps, func(name routing.Name) ([]routing.Step, bool) {
		if i := slices.IndexFunc(r.Middlewares, func(m routing.Middleware) bool { return m.Name == name }); i >= 0 {
			return r.Middlewares[i].Steps, true
		}
		return nil, false
	})
}

// RefuseTraffic makes every route refuse its traffic. It also takes the instance out of its backends,
// to which the routes of other services may lead.
func (r *Reading) RefuseTraffic(reason string) {
	refusal := []routing.Step{routing.Refuse{Reason: reason}}
	for i := range r.Routes {
		r.Routes[i].Steps = refusal
	}
	for i := range r.TCPRoutes {
		r.TCPRoutes[i].Steps = refusal
	}
	for i, membership := range r.Memberships {
		if !membership.Independent {
			r.Memberships[i].Weight = new(uint32(0))
		}
	}
}

// LoseGuard records that a tag's route has access rules and is left out. The instance then gets no traffic, since any
// other route to it may take the requests that those rules were for.
func (r *Reading) LoseGuard(tag string) {
	if len(r.Routes)+len(r.TCPRoutes)+len(r.Memberships) == 0 {
		return
	}
	r.Report(tag, errors.New("its route may have access rules and is left out, so no other route may lead to the instance"), "correct or remove that route")
	r.RefuseTraffic(CannotHonour(tag))
}

// CannotHonour returns the reason for refusing traffic because of a tag.
func CannotHonour(tag string) string { return fmt.Sprintf("tag %.200q cannot be honoured", tag) }

// accessWords matches the words by which people call access rules.
var accessWords = regexp.MustCompile(`(?i)auth($|[^o]|ori)|allow|deny|(white|black|block)[_-]?list|source_?range|middleware|passw|rate[_.-]?limit|` +
	`restrict|protect|private|internal|jwt|oidc|saml|ldap|mtls|api_?key|client_?(ip|ca|cert)|(^|[^a-z])(acls?|sso|waf|access|token|login)($|[^a-z])`)

// ResemblesAccessRule reports whether a name that its tool does not know has a word by which people
// call access rules. The tool ignored it too, but its author may believe that it guards the route.
func ResemblesAccessRule(name string) bool { return accessWords.MatchString(name) }
