// Package filters has the HTTP filters of a gateway, one to a file.
//
// Each file registers an entry that says all there is to say of its filter: its key, its stage, its role,
// its form in Envoy and its words in muster explain. What needs no Envoy type goes to packages routing and
// routespec, where the code that reads tags and explains routes finds it, as package image finds its
// formats. A program that does not link this package refuses the routes that would need it.
//
// Every gateway has the whole chain, so that no tag changes a listener and drains it. A filter is
// disabled until a route has settings for it. TestTheChain lists the chain in its order.
package filters

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	luav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/lua/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
)

// entry declares a filter, whose steps have type S.
type entry[S routing.Step] struct {
	routing.Kind[S]
	// keys ask for the step, in tags and in the configuration file. Without any, only dialects do.
	keys []routespec.StepKey[S]
	// chain has the Envoy filters that every gateway's listener gets, at the kind's stage.
	chain []*hcmv3.HttpFilter
	// configure sets up a route that has such steps, usually by [route.enable]. A route has several if its
	// middlewares do. A guard must enforce them all, or else set [routing.Kind.Once].
	configure func(r *route, steps []S)
	// setsHeaders gives the request headers that the route is to set for a step: see [RequestHeaders].
	setsHeaders func(S) map[string]string
	// regexes lists the regular expressions that Envoy compiles for a step, which count against its service's budget.
	regexes func(S) []string
}

// form is the Envoy half of an entry, for steps of any type.
type form struct {
	configure   func(*route)
	setsHeaders func(routing.Step) map[string]string
	regexes     func(routing.Step) []string
}

// link is a run of the chain that one file has installed.
type link struct {
	stage   routing.Stage
	name    string
	filters []*hcmv3.HttpFilter
}

// These are written only by init functions.
var (
	forms = map[reflect.Type]form{}
	links []link
	// installed has the names of the filters of all links.
	installed = map[string]bool{}
)

// register adds a filter to Muster. It panics if the entry is incomplete.
func register[S routing.Step](e entry[S]) {
	if e.configure == nil || e.Describe == nil || e.Role == routing.Guard && e.Predict == nil {
		panic(fmt.Sprintf("filters: %s needs configure and Describe, and Predict if it is a guard", e.Name))
	}
	routing.Register(e.Kind)
	for _, key := range e.keys {
		routespec.Register(key)
	}
	install(e.Stage, e.Name, e.chain...)
	f := form{configure: func(r *route) { e.configure(r, routing.StepsOf[S](r.steps)) }}
	if e.setsHeaders != nil {
		f.setsHeaders = func(step routing.Step) map[string]string { return e.setsHeaders(step.(S)) }
	}
	if e.regexes != nil {
		f.regexes = func(step routing.Step) []string { return e.regexes(step.(S)) }
	}
	forms[reflect.TypeFor[S]()] = f
}

// install puts Envoy filters in the chain. Within a stage the order is by name, as in [routing.InEffectOrder].
func install(stage routing.Stage, name string, filters ...*hcmv3.HttpFilter) {
	for _, filter := range filters {
		if installed[filter.GetName()] {
			panic("filters: two are named " + filter.GetName())
		}
		installed[filter.GetName()] = true
	}
	links = append(links, link{stage, name, filters})
	slices.SortFunc(links, func(a, b link) int { return cmp.Or(cmp.Compare(a.stage, b.stage), cmp.Compare(a.name, b.name)) })
}

// Chain returns the filters that routes can enable, in their order.
func Chain() (chain []*hcmv3.HttpFilter) {
	for _, l := range links {
		chain = append(chain, l.filters...)
	}
	return chain
}

// Context is what filters need to know of a route besides its steps.
type Context struct {
	// Namespace and Name tell the route from all others of its fleet.
	Namespace, Name string
	Match           routing.Match
	// ClusterOf returns the name of the cluster that the route's step of some kind calls. See [routing.Kind.Calls].
	ClusterOf func(kind string) string
	// BodyBuffer is how much of a request's body Envoy buffers, unless the route says otherwise.
	BodyBuffer int64

	// The rest is about the listener. SeveralChains says that it speaks HTTP in more than one filter chain.
	TLS, SeveralChains bool
	TrustedHops        uint32
}

// route is an Envoy route that filters are being configured on. It has its match and its action already,
// which is a redirect or a direct response where the route does not forward.
type route struct {
	envoy *routev3.Route
	Context
	steps []routing.Step
	// trusted are the request headers whose look-alikes are to be removed, since a step sets them or goes by them.
	trusted []string
	// rewrites are the path edits whose results a script is to see, by their keys in the metadata.
	rewrites map[string]routing.PathEdit
	err      error
}

// Configure enables the filters that a route's steps need. With an error, the route must not be served.
func Configure(envoy *routev3.Route, steps []routing.Step, context Context) error {
	r := &route{envoy: envoy, Context: context, steps: steps, trusted: TestedHeaders(context.Match)}
	var done []reflect.Type
	for _, step := range steps {
		t := reflect.TypeOf(step)
		f, isFilter := forms[t]
		switch header, isHeader := step.(routing.SetHeader); {
		case isHeader && !header.OnResponse:
			r.trusted = append(r.trusted, header.Name)
		case isFilter && !slices.Contains(done, t):
			f.configure(r)
			done = append(done, t)
		case !isFilter && routing.KindOf(step).Role >= routing.Limit:
			return fmt.Errorf("no filter enforces %T", step)
		}
	}
	r.enableRewrites()
	if settings := lookalikeSettings(r.trusted); settings != nil {
		r.enable(lookalikeFilter, settings)
	}
	return r.err
}

// enable turns on a filter of the chain for the route, with these settings.
func (r *route) enable(filter string, settings envoyconf.Message) {
	packed, err := envoyconf.Pack(settings)
	if !installed[filter] {
		// Envoy would ignore the settings, and serve the route without them.
		err = fmt.Errorf("the chain has no filter %q", filter)
	}
	if r.envoy.TypedPerFilterConfig == nil {
		r.envoy.TypedPerFilterConfig = map[string]*anypb.Any{}
	}
	r.envoy.TypedPerFilterConfig[filter], r.err = packed, errors.Join(r.err, err)
}

// RequestHeaders returns the headers that a route sets on behalf of a step's filter, by their names in
// lower case. The values are in Envoy's format language, and an empty one removes its header.
func RequestHeaders(step routing.Step) map[string]string {
	if setsHeaders := forms[reflect.TypeOf(step)].setsHeaders; setsHeaders != nil {
		return setsHeaders(step)
	}
	return nil
}

// RegexCost is the sum of [routing.RegexCost] over what Envoy compiles for the filters of some steps.
func RegexCost(steps []routing.Step) (cost int) {
	for _, step := range steps {
		if regexes := forms[reflect.TypeOf(step)].regexes; regexes != nil {
			for _, regex := range regexes(step) {
				cost += routing.RegexCost(regex)
			}
		}
	}
	return cost
}

// disabled is a filter of the chain that does nothing until a route enables it.
func disabled(name string, config envoyconf.Message) *hcmv3.HttpFilter {
	filter := envoyconf.Enabled(name, config)
	filter.Disabled = true
	return filter
}

// metadataNamespace is where the filters leave values for each other. The scripts name it too.
const metadataNamespace = "muster"

// fields are the keys and values of a Lua table, or of metadata.
type fields = map[string]*structpb.Value

func table(f fields) *structpb.Value { return structpb.NewStructValue(&structpb.Struct{Fields: f}) }

// scriptSettings is what a route asks of a script. The scripts are fixed: users' text reaches them only as this data.
func scriptSettings(f fields) *luav3.LuaPerRoute {
	return &luav3.LuaPerRoute{FilterContext: &structpb.Struct{Fields: f}}
}
