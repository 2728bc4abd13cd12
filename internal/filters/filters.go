// Package filters has the HTTP filters of a gateway, one to a file.
//
// Each file's init function says all there is to say of its filter: its stage, its role, its words in muster
// explain and its form in Envoy by [register], and its key by [routespec.Register]. What needs no Envoy type
// is kept by packages routing and routespec, where the code that reads tags and explains routes finds it.
// A program that does not link this package refuses the routes that would need it.
//
// Every gateway has the whole chain, so that no tag changes a listener and drains it. A filter is
// disabled until a route has settings for it. TestTheChain lists the chain in its order. Two more filters are only
// on the connections that they are for: [ClientAddressFilter] and [ClientCertificateFilter].
package filters

import (
	"cmp"
	"embed"
	"errors"
	"fmt"
	"reflect"
	"slices"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	tometadatav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_to_metadata/v3"
	luav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/lua/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/routing"
)

// link is one Envoy filter of the chain, with the stage and the name of the kind that it is for.
type link struct {
	stage  routing.Stage
	kind   string
	filter *hcmv3.HttpFilter
}

// These are written only by init functions.
var (
	// forms has, by the type of a filter's steps, the function that sets up a route for them.
	forms = map[reflect.Type]func(*route){}
	links []link
)

// register adds a filter to Muster, and panics if it is incomplete. Every gateway's listener gets the Envoy filters of
// chain, at the kind's stage. Configure sets up a route that has such steps, usually by [route.enable]. A route has
// several if its middlewares do, so a guard must enforce them all, or else set [routing.Kind.Once].
func register[S routing.Step](kind routing.Kind[S], configure func(r *route, steps []S), chain ...*hcmv3.HttpFilter) {
	if configure == nil || kind.Describe == nil || kind.Role == routing.Guard && kind.Predict == nil {
		panic(fmt.Sprintf("filters: %s needs configure and Describe, and Predict if it is a guard", kind.Name))
	}
	routing.Register(kind)
	install(kind.Stage, kind.Name, chain...)
	forms[reflect.TypeFor[S]()] = func(r *route) { configure(r, routing.StepsOf[S](r.steps)) }
}

// install puts Envoy filters in the chain. Within a stage the order is by kind, as in [routing.InEffectOrder].
func install(stage routing.Stage, kind string, filters ...*hcmv3.HttpFilter) {
	for _, filter := range filters {
		if isInstalled(filter.GetName()) {
			panic("filters: two are named " + filter.GetName())
		}
		links = append(links, link{stage, kind, filter})
	}
	slices.SortStableFunc(links, func(a, b link) int { return cmp.Or(cmp.Compare(a.stage, b.stage), cmp.Compare(a.kind, b.kind)) })
}

func isInstalled(name string) bool {
	return name == clientAddressFilter || name == clientCertificateFilter ||
		slices.ContainsFunc(links, func(l link) bool { return l.filter.GetName() == name })
}

// Chain returns the filters that routes can enable, in their order.
func Chain() []*hcmv3.HttpFilter {
	return lists.Map(links, func(l link) *hcmv3.HttpFilter { return l.filter })
}

// Context is what filters need to know of a route besides its steps.
type Context struct {
	// Namespace and Name tell the route from all others of its fleet.
	Namespace, Name string
	Match           routing.Match
	// Service is the name of the service that asked for the route, and empty for the operator.
	Service string
	// ClusterOf returns the name of the cluster that one of the route's steps calls. See [routing.Kind.Calls].
	ClusterOf func(routing.Call) string
	// BodyBuffer is how much of a request's body Envoy buffers, unless the route says otherwise.
	BodyBuffer int64

	// The rest is about the listener. SeveralChains says that it speaks HTTP in more than one filter chain.
	TLS, SeveralChains bool
	// BehindProxies says that Envoy's remote address may be another than the peer's. ProxiesByRange says that the
	// listener has [ClientAddressFilter].
	BehindProxies, ProxiesByRange bool
}

// route is an Envoy route that filters are being configured on. It has its match and its action already,
// which is a redirect or a direct response where the route does not forward.
type route struct {
	envoy *routev3.Route
	Context
	steps []routing.Step
	// trusted are the request headers whose look-alikes are to be removed, since a step sets them or goes by them.
	trusted []string
	// rewrites put the edited paths that scripts are to see in the metadata.
	rewrites []*tometadatav3.Config_Rule
	err      error
}

// Configure enables the filters that a route's steps need. With an error, the route must not be served.
func Configure(envoy *routev3.Route, steps []routing.Step, context Context) error {
	r := &route{envoy: envoy, Context: context, steps: steps, trusted: TestedHeaders(context.Match)}
	var done []reflect.Type
	for _, step := range steps {
		t := reflect.TypeOf(step)
		configure, isFilter := forms[t]
		switch header, isHeader := step.(routing.SetHeader); {
		case isHeader && !header.OnResponse:
			r.trusted = append(r.trusted, header.Name)
		case isFilter && !slices.Contains(done, t):
			configure(r)
			done = append(done, t)
		case !isFilter && routing.KindOf(step).Role >= routing.Limit:
			return fmt.Errorf("no filter enforces %T", step)
		}
	}
	r.enableRewrites()
	if settings := r.withHeadersOfDenials(lookalikeSettings(r.trusted)); settings != nil {
		r.enable(lookalikeFilter, settings)
	}
	return r.err
}

// enable turns on a filter of the chain for the route, with these settings.
func (r *route) enable(filter string, settings envoyconf.Message) {
	packed, err := envoyconf.Pack(settings)
	if !isInstalled(filter) {
		// Envoy would ignore the settings, and serve the route without them.
		err = fmt.Errorf("the chain has no filter %q", filter)
	}
	if r.envoy.TypedPerFilterConfig == nil {
		r.envoy.TypedPerFilterConfig = map[string]*anypb.Any{}
	}
	r.envoy.TypedPerFilterConfig[filter], r.err = packed, errors.Join(r.err, err)
}

// RegexCost is the sum of [routing.RegexCost] over what Envoy compiles for the filters of some steps.
func RegexCost(steps []routing.Step) (cost int) {
	for _, step := range steps {
		if regexes := routing.KindOf(step).Regexes; regexes != nil {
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

//go:embed *.lua
var scripts embed.FS

// script is a disabled filter that runs the Lua file of its name.
func script(name string) *hcmv3.HttpFilter { return disabled(name, envoyconf.Script(sourceOf(name))) }

func sourceOf(name string) string {
	source, err := scripts.ReadFile(name + ".lua")
	if err != nil {
		panic(err)
	}
	return string(source)
}

// table is a Lua table, whose values are of the types that [structpb.NewValue] takes.
type table = map[string]any

// setOf returns the table that has true under the key of each item.
func setOf[T any](items []T, key func(T) string) table {
	set := table{}
	for _, item := range items {
		set[key(item)] = true
	}
	return set
}

// enableScript turns on a [script] for the route. The scripts are fixed: users' text reaches them only as these settings.
func (r *route) enableScript(filter string, settings table) {
	context, err := structpb.NewStruct(settings)
	r.err = errors.Join(r.err, err)
	r.enable(filter, &luav3.LuaPerRoute{FilterContext: context})
}
