package filters

import (
	"net/http"
	"slices"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	faultv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/fault/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/routing"
)

// These steps use Envoy's fault filter, since its RBAC filter answers only 403.
const (
	hostsFilter          = "allowed_hosts"
	forwardedHostsFilter = "allowed_forwarded_hosts"
	escapesFilter        = "denied_escapes"
)

func init() {
	register(routing.Kind[routing.AllowHosts]{
		Name: "a list of hosts", Stage: routing.AddressStage, Role: routing.Guard, Predict: predictHosts,
		Describe: func(s routing.AllowHosts) string { return "allow only the hosts " + strings.Join(s.Hosts, ", ") },
	}, configureHosts, disabled(hostsFilter, &faultv3.HTTPFault{}), disabled(forwardedHostsFilter, &faultv3.HTTPFault{}))
	register(routing.Kind[routing.DenyEscapes]{
		Name: "a list of escapes", Stage: routing.AddressStage, Role: routing.Guard, Predict: predictEscapes,
		Describe: func(s routing.DenyEscapes) string { return "refuse a path with " + strings.Join(s.Escapes, ", ") },
	}, configureEscapes, disabled(escapesFilter, &faultv3.HTTPFault{}))
}

// hostHeader returns the header that a list of hosts is about, and the filter that tests it.
func hostHeader(s routing.AllowHosts) (header, filter string) {
	if s.Forwarded {
		return "x-forwarded-host", forwardedHostsFilter
	}
	return ":authority", hostsFilter
}

func allowsHost(s routing.AllowHosts, host string) bool {
	return slices.ContainsFunc(s.Hosts, func(allowed string) bool { return strings.EqualFold(allowed, host) })
}

// configureHosts admits the hosts that are in every list about the same header.
func configureHosts(r *route, steps []routing.AllowHosts) {
	for _, step := range steps {
		header, filter := hostHeader(step)
		var noneOf []*routev3.HeaderMatcher
		for _, host := range step.Hosts {
			if lists.Every(steps, func(s routing.AllowHosts) bool { return s.Forwarded != step.Forwarded || allowsHost(s, host) }) {
				value := envoyconf.Exactly(host)
				value.IgnoreCase = true
				other := headerFits(header, value)
				other.InvertMatch, other.TreatMissingHeaderAsEmpty = true, true
				noneOf = append(noneOf, other)
			}
		}
		r.enable(filter, answering(http.StatusInternalServerError, noneOf...))
	}
}

func predictHosts(s routing.AllowHosts, request routing.Request) routing.Prediction {
	header, _ := hostHeader(s)
	if allowsHost(s, strings.Join(request.Header(header), ",")) {
		return routing.Prediction{}
	}
	return routing.Prediction{Status: http.StatusInternalServerError, Reason: "its host is not among those that the route allows"}
}

func configureEscapes(r *route, steps []routing.DenyEscapes) {
	escapes := lists.SortedSet(lists.FlatMap(steps, func(s routing.DenyEscapes) []string { return s.Escapes }))
	inPath := envoyconf.Matching(`(?is)[^?]*(` + strings.Join(escapes, "|") + `).*`)
	r.enable(escapesFilter, answering(http.StatusBadRequest, headerFits(":path", inPath)))
}

func predictEscapes(s routing.DenyEscapes, request routing.Request) routing.Prediction {
	for _, escape := range s.Escapes {
		if strings.Contains(strings.ToUpper(request.Path), escape) {
			return routing.Prediction{Status: http.StatusBadRequest, Reason: "its path has " + escape + ", which the route refuses"}
		}
	}
	return routing.Prediction{}
}

func headerFits(name string, value *matcherv3.StringMatcher) *routev3.HeaderMatcher {
	return &routev3.HeaderMatcher{Name: name, HeaderMatchSpecifier: &routev3.HeaderMatcher_StringMatch{StringMatch: value}}
}

// answering gives a status to the requests that meet all of the matchers.
func answering(status uint32, when ...*routev3.HeaderMatcher) *faultv3.HTTPFault {
	return &faultv3.HTTPFault{Headers: when, Abort: &faultv3.FaultAbort{
		ErrorType:  &faultv3.FaultAbort_HttpStatus{HttpStatus: status},
		Percentage: &typev3.FractionalPercent{Numerator: 100},
	}}
}
