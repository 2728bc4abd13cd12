package traefik

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster/catalog/internal/dialect/traefikv1"
	"github.com/muster/muster/internal/lists"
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
		"basicauth":         basicAuth,
		"buffering":         buffering,
		"chain":             func(o *option) []routing.Step { return s.uses(o.at("middlewares")) },
		"compress":          compress,
		"forwardauth":       func(o *option) []routing.Step { return in.forwardAuth(o, s) },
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

		"circuitbreaker":    skipped("Envoy has no breaker for a whole route", "set failing instances aside with the service's loadbalancer.passivehealthcheck"),
		"contenttype":       skipped("Envoy does not guess a Content-Type", "let the service send one"),
		"errors":            skipped("error pages are not replaced", "let the service send its own"),
		"grpcweb":           grpcWeb,
		"digestauth":        refused("Envoy has no digest authentication", "use basicauth or forwardauth"),
		"encodedcharacters": refused("Envoy cannot filter a path's escapes for one route", "add a router that matches them with PathRegexp"),
		"plugin":            refused("plugins do not run in Envoy, and this one may be an access rule", "use forwardauth, or remove it from its routers"),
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
	if o.failedKey() != "" {
		steps = refusal(o.failedKey())
	}
	in.out.Middlewares = append(in.out.Middlewares, routing.Middleware{Name: s.nameOf(o.name), Steps: steps})
}

// uses reads a list of middlewares.
func (s section) uses(o *option) (steps []routing.Step) {
	for _, reference := range o.list() {
		switch name, provider, _ := strings.Cut(reference, "@"); {
		case isCatalog(provider):
			steps = append(steps, routing.Use{Middleware: s.nameOf(name)})
		case provider == "file":
			steps = append(steps, routing.Use{Middleware: routing.Name{Name: name}})
		default:
			o.fail(fmt.Errorf("middleware %.80q is of a provider that Muster does not read, so its routes are refused", reference),
				"define it in tags, or among the gateway's middlewares as NAME@file")
			return nil
		}
	}
	if most := routing.MaxSteps - 1; len(steps) > most {
		o.fail(fmt.Errorf("it lists more than %d middlewares", most), "use fewer")
		return nil
	}
	return steps
}

func grpcWeb(o *option) []routing.Step {
	o.reportUnsupported("the middleware is skipped: gRPC-Web is not translated", "translate it in the service, or add Envoy's filter with a patch")
	return nil
}

// passClientCertificate removes the headers that the service trusts, so that no client can forge them.
func passClientCertificate(o *option) []routing.Step {
	o.reportUnsupported("the gateway asks for no client certificate, so it admits clients without one, and the service gets no such header",
		"pass TLS through to the service with a TCP router")
	return slices.Clone(traefikv1.NoClientCertificate)
}

func buffering(o *option) []routing.Step {
	o.at("maxresponsebodybytes").ignore("responses are streamed, whatever their size", "limit their size in the service")
	o.at("retryexpression").ignore("only the retry middleware sets retries", "use that")
	o.accept("memrequestbodybytes", "memresponsebodybytes")
	steps := limitBody(o.at("maxrequestbodybytes"))
	if steps == nil {
		o.warn(errors.New("the middleware is skipped: bodies are streamed"), "remove it, or set maxrequestbodybytes")
	}
	return steps
}

func limitBody(o *option) []routing.Step {
	most := o.integer()
	if most <= 0 {
		return nil
	}
	if most > routing.MaxBufferedBody {
		o.warn(traefikv1.ErrBufferedBody, traefikv1.BufferedBodyFix)
	}
	return []routing.Step{routing.LimitBody{Max: most}}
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
	regexes := o.at("regex")
	regexes.warn(errors.New("the prefix is stripped, but Envoy cannot send it in "+forwardedPrefix), "use stripprefix if the service needs that header")
	return []routing.Step{routing.StripRegex{Regexes: regexes.list()}}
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

func compress(o *option) []routing.Step {
	if !o.enabled() {
		return nil
	}
	for _, name := range []string{"excludedcontenttypes", "includedcontenttypes", "minresponsebodybytes", "encodings", "defaultencoding"} {
		o.at(name).ignore("compression has the same settings on every route", "let the service send Cache-Control: no-transform with what must stay as it is")
	}
	return []routing.Step{routing.Compress{}}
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
	source.at("ipstrategy").ignore("clients are told apart by the address that the listener trusts", "set the listener's trusted_hops")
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
	o.warn(errors.New("the cap is on all requests to the pool, not on those for each host, and the rest get 503 in place of 429"), "set the amount to what the whole pool can take")
	return []routing.Step{routing.LimitConcurrency{Max: natural[uint32](o.at("amount"), math.MaxUint32)}}
}

func inFlightConnections(o *option) []routing.Step {
	amount := o.at("amount")
	amount.warn(errors.New("the cap is on all clients together, not on each"), "raise the amount")
	return []routing.Step{routing.LimitConcurrency{Max: natural[uint32](amount, math.MaxUint32)}}
}

func retry(o *option) []routing.Step {
	step := routing.Retry{Attempts: natural[uint32](o.at("attempts"), math.MaxUint32), Pause: o.at("initialinterval").duration()}
	statuses := o.at("status")
	for _, span := range statuses.list() {
		from, to, _ := strings.Cut(span, "-")
		first, firstErr := strconv.ParseUint(from, 10, 10)
		last, lastErr := strconv.ParseUint(cmp.Or(to, from), 10, 10)
		if cmp.Or(firstErr, lastErr) != nil {
			statuses.fail(fmt.Errorf("%.40q is neither a status nor a range such as 500-599", span), "correct the value")
			break
		}
		for status := uint32(first); status <= uint32(last); status++ {
			step.Statuses = lists.AppendNew(step.Statuses, status)
		}
	}
	for _, name := range []string{"timeout", "disableretryonnetworkerror"} {
		o.at(name).ignore("retries have no such setting here", "remove the tag")
	}
	anyMethod := o.at("retrynonidempotentmethod").flag(false)
	if len(step.Statuses) == 0 {
		// Traefik keeps a body, and so limits it, only in order to retry statuses.
		o.accept("maxrequestbodybytes")
		return []routing.Step{step}
	}
	step.IdempotentOnly = !anyMethod
	return append(limitBody(o.at("maxrequestbodybytes")), step)
}
