package consul

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/problem"
)

// wireParties are what tells one intention from another.
type wireParties struct {
	SourceName, SourceNS, SourcePartition, SourcePeer, SourceSamenessGroup string
	DestinationName, DestinationNS, DestinationPartition                   string
}

// wireIntention is an intention. Its permissions stay raw, so that each can be checked for unknown fields.
type wireIntention struct {
	wireParties
	SourceType  string
	Action      string
	Permissions []json.RawMessage
	JWT         *api.IntentionJWTRequirement
}

func partiesOf(listed []wireIntention) map[wireParties]bool {
	parties := make(map[wireParties]bool, len(listed))
	for _, intention := range listed {
		parties[intention.wireParties] = true
	}
	return parties
}

func requiresJWT(jwt *api.IntentionJWTRequirement) bool { return jwt != nil && len(jwt.Providers) > 0 }

// plainName reports whether Consul's endpoints for intentions take a name as it is: a slash would end a namespace.
func plainName(name string) bool { return name != "" && !strings.Contains(name, "/") }

// coversDefault reports whether an intention's namespace or partition includes the default one.
func coversDefault(scope string) bool { return isDefaultScope(scope) || scope == mesh.Anyone }

// rank orders intentions as Consul does, the preferred one lowest, among those with one destination name.
func (p wireParties) rank() (rank int) {
	for _, vague := range []bool{p.DestinationNS == mesh.Anyone, p.SourceNS == mesh.Anyone, p.SourceName == mesh.Anyone, p.SourceSamenessGroup != ""} {
		rank *= 2
		if vague {
			rank++
		}
	}
	return rank
}

// foreignSource names where the source is, unless it can be a service of this catalog.
func (p wireParties) foreignSource() string {
	switch {
	case p.SourcePeer != "":
		return "peer " + p.SourcePeer
	case !coversDefault(p.SourcePartition):
		return "partition " + p.SourcePartition
	case !coversDefault(p.SourceNS):
		return "namespace " + p.SourceNS
	}
	return ""
}

// mapIntentions maps a list, and keeps for each pair of services the intention that Consul prefers. One that cannot be
// mapped denies.
func mapIntentions(listed []wireIntention) *intentionSet {
	slices.SortStableFunc(listed, func(a, b wireIntention) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.DestinationName, b.DestinationName), cmp.Compare(a.SourceName, b.SourceName))
	})
	r := &intentionSet{listed: listed, byDestination: map[string][]mesh.Intention{}}
	decided := map[[2]string]bool{}
	for _, wire := range listed {
		source, destination := wire.SourceName, strings.ToLower(wire.DestinationName)
		if !coversDefault(wire.DestinationNS) || !coversDefault(wire.DestinationPartition) {
			continue
		}
		if where := wire.foreignSource(); where != "" {
			// A deny is carried out all the same.
			severity := catalog.SeverityError
			if knownPolicy(wire.Action) == mesh.Deny {
				severity = catalog.SeverityWarning
			}
			r.report(wire, severity, "its source is in "+where+", which is not supported",
				"leave the destination's sidecars with Consul; Muster's admit no caller from there")
			continue
		}
		if decided[[2]string{source, destination}] || decided[[2]string{mesh.Anyone, destination}] {
			continue
		}
		decided[[2]string{source, destination}] = true
		intention, err := wire.intention()
		if err != nil {
			r.report(wire, catalog.SeverityError, err.Error(),
				"change the intention, or leave the destination's sidecars with Consul; until then it denies")
			intention = mesh.Intention{Source: source}
		}
		r.byDestination[destination] = append(r.byDestination[destination], intention)
	}
	for _, intentions := range r.byDestination {
		slices.SortFunc(intentions, bySource)
	}
	return r
}

func bySource(a, b mesh.Intention) int { return cmp.Compare(a.Source, b.Source) }

func (s *intentionSet) report(wire wireIntention, severity catalog.Severity, cause, fix string) {
	about := problem.Intention(wire.SourceName, wire.DestinationName)
	s.problems = append(s.problems, problem.With(about, catalog.Problem{Cause: cause, Fix: fix, Severity: severity}))
}

func (w wireIntention) intention() (intention mesh.Intention, err error) {
	intention.Source = w.SourceName
	switch {
	case w.SourceSamenessGroup != "":
		// The group may well include the local service of that name.
		return intention, fmt.Errorf("its source is in sameness group %s, which is not supported", w.SourceSamenessGroup)
	case cmp.Or(w.SourceType, "consul") != "consul":
		return intention, fmt.Errorf("source type %q is not supported", w.SourceType)
	case requiresJWT(w.JWT):
		return intention, errJWT
	case len(w.Permissions) == 0:
		intention.Allows, err = allows(w.Action)
		return intention, err
	case w.Action != "":
		return intention, errors.New("it has both an action and permissions")
	}
	for i, raw := range w.Permissions {
		permission, err := mapPermission(raw)
		if err != nil {
			return intention, fmt.Errorf("permission %d: %w", i+1, err)
		}
		intention.Permissions = append(intention.Permissions, permission)
	}
	return intention, nil
}

var errJWT = errors.New("it requires a JWT, which is not supported")

func allows(action string) (bool, error) {
	policy := knownPolicy(action)
	if policy == "" {
		return false, fmt.Errorf("action %q is neither allow nor deny", action)
	}
	return policy == mesh.Allow, nil
}
