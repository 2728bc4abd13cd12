package traefik

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/catalog/internal/dialect/traefikv1"
	"github.com/muster/muster/internal/model/routing"
)

const (
	forwardedPrefix = "X-Forwarded-Prefix"
	replacedPath    = "X-Replaced-Path"
)

// kinds maps each type of middleware to the function that reads it from the option of that name.
type kinds map[string]func(*option) []routing.Step

func (in *instance) httpKinds(s section) kinds {
	return kinds{
		"addprefix":         addPrefix,
		"basicauth":         in.basicAuth,
		"buffering":         buffering,
		"chain":             func(o *option) []routing.Step { return s.uses(o.at("middlewares")) },
		"compress":          compress,
		"contenttype":       contentType,
		"digestauth":        in.digestAuth,
		"encodedcharacters": encodedCharacters,
		"errors":            s.errorPage,
		"forwardauth":       func(o *option) []routing.Step { return in.forwardAuth(o, s) },
		"grpcweb":           grpcWeb,
		"headers":           headers,
		"inflightreq":       inFlight,
		"ipallowlist":       allowList,
		"ipwhitelist":       allowList,
		"passtlsclientcert": passClientCertificate,
		"ratelimit":         rateLimit,
		"redirectregex":     redirectRegex,
		"redirectscheme":    redirectScheme,
		"replacepath":       replacePath,
		"replacepathregex":  replacePathRegex,
		"retry":             retry,
		"stripprefix":       stripPrefix,
		"stripprefixregex":  stripPrefixRegex,

		"circuitbreaker": skipped("Envoy has no breaker for a whole route", "set failing instances aside with the service's loadbalancer.passivehealthcheck"),
		"plugin":         refused("plugins do not run in Envoy, and this one may be an access rule", "use forwardauth, or remove it from its routers"),
	}
}

var tcpKinds = kinds{"ipallowlist": allowList, "ipwhitelist": allowList, "inflightconn": inFlightConnections}

func skipped(cause, fix string) func(*option) []routing.Step {
	return func(o *option) []routing.Step {
		o.ignore("the middleware is skipped: "+cause, fix)
		return nil
	}
}

func refused(cause, fix string) func(*option) []routing.Step {
	return func(o *option) []routing.Step {
		o.reject(cause+", so its routes are refused", fix)
		return nil
	}
}

func (in *instance) addMiddleware(o *option, s section, known kinds) {
	var steps []routing.Step
	count := 0
	for _, name := range slices.Sorted(maps.Keys(known)) {
		if kind := o.at(name); kind.given {
			count++
			steps = known[name](kind)
			if err := routing.ValidateSteps(steps...); err != nil && kind.failedKey() == "" {
				kind.fail(err, "correct the middleware; until then its routes are refused")
			}
		}
	}
	if count > 1 {
		o.fail(errors.New("a middleware has one type, and this has several, so its routes are refused"), "give each a name of its own")
	}
	o.finish()
	if count == 0 && o.failedKey() == "" {
		o.fail(errors.New("it has no type, so its routes are refused"), "give it one, such as headers")
	}
	if o.failedKey() != "" {
		steps = o.refusal(o.failedKey())
	}
	name := s.nameOf(o.name)
	if in.fromFile() {
		name = s.fileMiddleware(o.name)
	}
	in.out.Middlewares = append(in.out.Middlewares, routing.Middleware{Name: name, Steps: steps})
}

// uses reads a list of middlewares.
func (s section) uses(o *option) (steps []routing.Step) {
	for _, reference := range o.list() {
		switch name, provider := s.split(reference); {
		case isCatalog(provider):
			steps = append(steps, routing.Use{Middleware: s.catalogName(name, provider)})
		case provider == fileProvider:
			steps = append(steps, routing.Use{Middleware: s.fileMiddleware(name)})
		default:
			o.fail(fmt.Errorf("middleware %.80q is of a provider that Muster does not read, so its routes are refused", reference),
				"define it in tags, or as NAME@file in Traefik's files or among the gateway's middlewares")
			return nil
		}
	}
	if most := routing.MaxSteps - 1; len(steps) > most {
		o.fail(fmt.Errorf("it lists more than %d middlewares", most), "use fewer")
		return nil
	}
	return steps
}

// grpcWeb also allows the origins to call, as Traefik does, though with no credentials for "*".
func grpcWeb(o *option) []routing.Step {
	origins := o.at("alloworigins").list()
	if !o.enabled() {
		return nil
	}
	if len(origins) == 0 {
		return []routing.Step{routing.GRPCWeb{}}
	}
	return []routing.Step{routing.CORS{
		Origins: origins, Credentials: !slices.Contains(origins, "*"), ForGRPCWeb: true, MaxAge: 10 * time.Minute,
		Methods: []string{"POST"}, Headers: []string{"*"}, ExposeHeaders: []string{"grpc-status", "grpc-message", "grpc-status-details-bin"},
	}, routing.GRPCWeb{}}
}

// escapes are those that encodedcharacters refuses, by the ends of the options that allow them.
var escapes = map[string]string{
	"slash": "%2F", "backslash": "%5C", "nullcharacter": "%00", "semicolon": "%3B", "percent": "%25", "questionmark": "%3F", "hash": "%23",
}

func encodedCharacters(o *option) []routing.Step {
	if !o.enabled() {
		return nil
	}
	var denied []string
	for _, name := range slices.Sorted(maps.Keys(escapes)) {
		if allowed := o.at("allowencoded" + name).flag(false); !allowed {
			denied = append(denied, escapes[name])
		}
	}
	if len(denied) == 0 {
		return nil
	}
	return []routing.Step{routing.DenyEscapes{Escapes: denied}}
}

func withSlash(path string) string { return "/" + strings.TrimPrefix(path, "/") }

func addPrefix(o *option) []routing.Step {
	return []routing.Step{routing.AddPrefix{Prefix: withSlash(o.at("prefix").text())}}
}

func stripPrefix(o *option) []routing.Step {
	// A path always starts with a slash on the wire.
	o.at("forceslash").flag(true)
	list := o.at("prefixes")
	all := list.list()
	prefixes := slices.DeleteFunc(slices.Clone(all), func(prefix string) bool { return prefix[0] != '/' })
	if len(prefixes) < len(all) {
		list.warn(errors.New("a prefix that does not start with / never matches"), "put a / before it")
	}
	return []routing.Step{routing.StripPrefix{Prefixes: prefixes, KeepIn: forwardedPrefix}}
}

func stripPrefixRegex(o *option) []routing.Step {
	return []routing.Step{routing.StripRegex{Regexes: o.at("regex").list(), KeepIn: forwardedPrefix}}
}

func replacePath(o *option) []routing.Step {
	return []routing.Step{routing.ReplacePath{Path: withSlash(o.at("path").text()), KeepIn: replacedPath}}
}

func replacePathRegex(o *option) []routing.Step {
	return []routing.Step{routing.ReplaceRegex{Regex: o.at("regex").text(), Replacement: o.at("replacement").text(), KeepIn: replacedPath}}
}

func redirectScheme(o *option) []routing.Step {
	step := routing.RedirectScheme{Scheme: strings.ToLower(o.at("scheme").text())}
	step.Status = traefikv1.RedirectStatus(o.at("permanent").flag(false))
	if port := o.at("port"); port.text() != "" {
		step.Port = natural[uint16](port, math.MaxUint16)
	}
	return []routing.Step{step}
}

func redirectRegex(o *option) []routing.Step {
	step := routing.RedirectRegex{Regex: o.at("regex").text(), Replacement: o.at("replacement").text()}
	step.Status = traefikv1.RedirectStatus(o.at("permanent").flag(false))
	return []routing.Step{step}
}

func rateLimit(o *option) []routing.Step {
	limit := routing.RateLimit{
		Requests: natural[uint32](o.at("average"), math.MaxUint32),
		Per:      cmp.Or(o.at("period").duration(), time.Second),
		Burst:    max(natural[uint32](o.at("burst"), math.MaxUint32), 1),
	}
	source := o.at("sourcecriterion")
	limit.PerHeader = source.at("requestheadername").text()
	if source.at("requesthost").flag(false) {
		limit.PerHeader = "host"
	}
	limit.PerClient = limit.PerHeader == ""
	if strategy := ipStrategy(source.at("ipstrategy")); limit.PerClient {
		limit.Client = &strategy
	}
	o.at("redis").ignore("each Envoy counts for itself", "divide the rate by the number of gateways")
	if limit.Requests == 0 {
		return nil
	}
	o.warn(traefikv1.ErrRateLimit, traefikv1.RateLimitFix)
	return []routing.Step{limit}
}

func inFlight(o *option) []routing.Step {
	source := o.at("sourcecriterion")
	source.at("requesthost").flag(true)
	for _, name := range []string{"ipstrategy", "requestheadername"} {
		source.at(name).ignore("the cap is on all clients together", "raise the amount, or use ratelimit, which counts each client")
	}
	o.warn(errors.New("the cap is on all requests to the pool, not on those for each host"), "set the amount to what the whole pool can take")
	return []routing.Step{routing.LimitConcurrency{Max: natural[uint32](o.at("amount"), math.MaxUint32), Status: http.StatusTooManyRequests}}
}

func inFlightConnections(o *option) []routing.Step {
	amount := o.at("amount")
	amount.warn(errors.New("the cap is on all clients together, not on each"), "raise the amount")
	return []routing.Step{routing.LimitConcurrency{Max: natural[uint32](amount, math.MaxUint32)}}
}
