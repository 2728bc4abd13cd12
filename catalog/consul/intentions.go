package consul

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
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
	intention.Tokens, err = tokenRules(w.JWT)
	switch {
	case w.SourceSamenessGroup != "":
		// The group may well include the local service of that name.
		return intention, fmt.Errorf("its source is in sameness group %s, which is not supported", w.SourceSamenessGroup)
	case cmp.Or(w.SourceType, "consul") != "consul":
		return intention, fmt.Errorf("source type %q is not supported", w.SourceType)
	case err != nil:
		return intention, err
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

func allows(action string) (bool, error) {
	policy := knownPolicy(action)
	if policy == "" {
		return false, fmt.Errorf("action %q is neither allow nor deny", action)
	}
	return policy == mesh.Allow, nil
}

var permittedHeaderName = regexp.MustCompile("^:?[-0-9A-Za-z!#$%&'*+.^_`|~]+$")

// mapPermission maps one permission of an intention. It refuses a field that the client's type lacks, since that may narrow
// what is allowed.
func mapPermission(raw json.RawMessage) (permission mesh.Permission, err error) {
	var wire api.IntentionPermission
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.DisallowUnknownFields()
	switch err := decoder.Decode(&wire); {
	case err != nil:
		// Package encoding/json has no type for the error of an unknown field, and starts its text with its own name.
		return permission, fmt.Errorf("it is not understood: %s", strings.TrimPrefix(err.Error(), "json: "))
	case wire.HTTP == nil:
		return permission, errors.New("it has no HTTP criteria")
	}
	permission.Allows, err = allows(string(wire.Action))
	if err != nil {
		return permission, err
	}
	if permission.Tokens, err = tokenRules(wire.JWT); err != nil {
		return permission, err
	}
	permission.Rule, err = permissionRule(wire.HTTP)
	return permission, err
}

// permissionRule returns the rule for the requests that a permission is about.
func permissionRule(w *api.IntentionHTTPPermission) (routing.Rule, error) {
	var match routing.Match
	if w.PathExact != "" {
		match = append(match, routing.PathIs(w.PathExact))
	}
	if w.PathPrefix != "" {
		match = append(match, routing.PathStartsWith(w.PathPrefix))
	}
	if w.PathRegex != "" {
		if err := checkRegex(w.PathRegex); err != nil {
			return nil, err
		}
		match = append(match, routing.PathMatches(anchored(w.PathRegex)))
	}
	for _, header := range w.Header {
		if err := checkHeader(header); err != nil {
			return nil, fmt.Errorf("header %q: %w", header.Name, err)
		}
		match = append(match, mapHeader(header)...)
	}
	if len(w.Methods) == 0 {
		return routing.Rule{match}.And(routing.Always())
	}
	var methods routing.Rule
	for _, method := range w.Methods {
		methods = append(methods, routing.Match{routing.MethodIs(method)})
	}
	return routing.Rule{match}.And(methods)
}

// checkHeader returns an error unless a header has a name and exactly one valid test.
func checkHeader(w api.IntentionHTTPHeaderPermission) error {
	tests := len(slices.DeleteFunc([]string{w.Exact, w.Prefix, w.Suffix, w.Contains, w.Regex}, func(value string) bool { return value == "" }))
	if w.Present {
		tests++
	}
	switch {
	case !permittedHeaderName.MatchString(w.Name):
		return errors.New("that is not a header's name")
	case tests != 1:
		return fmt.Errorf("it has %d tests, want one", tests)
	}
	return checkRegex(w.Regex)
}

// mapHeader maps the test of a header. With no test of its value, the header only has to be present.
func mapHeader(w api.IntentionHTTPHeaderPermission) routing.Match {
	exists, flags := routing.HeaderExists(w.Name), ""
	if w.IgnoreCase {
		flags = "(?i)"
	}
	var test routing.Condition
	switch {
	case w.Exact != "" && !w.IgnoreCase:
		test = routing.HeaderIs(w.Name, w.Exact)
	case w.Exact != "":
		test = routing.HeaderMatches(w.Name, flags+"^"+regexp.QuoteMeta(w.Exact)+"$")
	case w.Prefix != "":
		test = routing.HeaderMatches(w.Name, flags+"^"+regexp.QuoteMeta(w.Prefix))
	case w.Suffix != "":
		test = routing.HeaderMatches(w.Name, flags+regexp.QuoteMeta(w.Suffix)+"$")
	case w.Contains != "":
		test = routing.HeaderMatches(w.Name, flags+regexp.QuoteMeta(w.Contains))
	case w.Regex != "":
		test = routing.HeaderMatches(w.Name, anchored(w.Regex))
	default:
		exists.Not = w.Invert
		return routing.Match{exists}
	}
	if w.Invert {
		// Under Consul, a header that is absent meets neither a test nor its opposite.
		return routing.Match{exists, test.Negated()}
	}
	return routing.Match{test}
}

// anchored makes a regular expression match all of a text, as Consul's do.
func anchored(regex string) string { return "^(?:" + regex + ")$" }

// checkRegex compiles an expression both by itself and anchored, so that it cannot break out of the anchors.
func checkRegex(regex string) error {
	_, plainErr := regexp.Compile(regex)
	_, anchoredErr := regexp.Compile(anchored(regex))
	return cmp.Or(plainErr, anchoredErr)
}
