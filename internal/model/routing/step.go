package routing

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// Step is one thing that is done with a request. Each type of step has a [Kind]. Those in this file are
// the ones that sources and dialects build; a filter that only Muster's own keys ask for declares its own.
// A step is plain data with exported fields, as replicas compare their routes by a hash of its JSON.
//
// Path rewrites take effect in the order given, and a redirect skips the steps after it. Envoy takes the
// steps of its filters by their [Stage], and on the request as it came. [KeepOrder] makes up for that.
type Step interface {
	// ValidateStep returns an error, as a clause for people, unless Envoy accepts the step.
	ValidateStep() error
}

// Use stands for the steps of a [Middleware]. The route is refused if there is none of that name.
type Use struct{ Middleware Name }

// Refuse answers 403. It stands in for a step without which the route must not be served: the route
// keeps its place, so that its requests do not fall through to one that is open.
type Refuse struct{ Reason string }

// Vacant answers 503, in the place of a route whose service has no registration left.
type Vacant struct{}

// Respond answers every request that gets this far, with a status and a plain text.
type Respond struct {
	Status uint16
	Body   string
}

// Mirror sends a copy of some of the requests to another pool, and drops its answers.
type Mirror struct {
	To      Destination
	Percent uint8
	// Host replaces the request's in the copies.
	Host   string
	Copies Copies `json:",omitzero"`
}

// StripPrefix takes off the first of the prefixes that the path starts with, and keeps a leading slash.
type StripPrefix struct {
	Prefixes []string
	// KeepIn names a request header that is told the prefix, after any that an earlier step has stripped.
	KeepIn string
}

// StripRegex takes off what the first of the expressions matches at the start of the path.
type StripRegex struct {
	Regexes []string
	// KeepIn names a request header that is told the prefix.
	KeepIn string
}

// KeepPrefix sets a request header to what a rewrite makes of the path as it came. [Unfold] adds it for a [StripRegex].
type KeepPrefix struct {
	Header  string
	Rewrite Rewrite
}

// AddPrefix puts text before the path.
type AddPrefix struct{ Prefix string }

// ReplacePath replaces the whole path, and keeps the query.
type ReplacePath struct {
	Path string
	// KeepIn names a request header that is told the path as it came.
	KeepIn string
}

// ReplaceRegex replaces each match in the path. Replacement has Go's $1 and ${name}.
type ReplaceRegex struct {
	Regex, Replacement string
	KeepIn             string
}

// RewriteHost sets the Host header. For the instance's own address, see [Upstream].
type RewriteHost struct{ Host string }

// RedirectStatus is the status of a redirect for GET, and for other methods.
type RedirectStatus struct{ Get, Other uint16 }

// RedirectScheme redirects the requests that came by another scheme, and lets the rest go on.
type RedirectScheme struct {
	// Scheme is http or https.
	Scheme string
	// Port is 0 for the scheme's own.
	Port uint16
	// Host, which may have a port, replaces the request's host and Port. With ForceHost, the
	// requests that came by the right scheme to another host are redirected too.
	Host      string
	ForceHost bool
	// Unless are conditions on headers, any of which says that a request came by the scheme.
	Unless []Condition `json:",omitzero"`
	// Status takes 301, 302, 303, 307 and 308.
	Status RedirectStatus
}

// RedirectRegex redirects the requests whose whole URL the replacement changes, and lets the rest go on.
type RedirectRegex struct {
	Regex, Replacement string
	Status             RedirectStatus
	// SeesChanges has [Unfold] fill in the Changes to the URL, which is otherwise judged as it came.
	SeesChanges bool
	Changes     Changes
}

// Redirect answers every request with a redirect.
type Redirect struct {
	Location Template
	Status   RedirectStatus
}

// SetHeader sets a header, or with an empty value removes it. Of two for one header, the later
// counts on a request and the earlier on a response.
type SetHeader struct {
	OnResponse bool
	Name       string
	Value      Template
	// OverTLS sets a response's header only if the client spoke TLS. Its value may have only letters, digits, spaces and "-=;".
	OverTLS bool `json:",omitzero"`
}

// AddHeader gives a header one more value, after any [SetHeader].
type AddHeader SetHeader

// PrefixLocation puts a prefix before the path of a response's Location, if that is on the same host.
type PrefixLocation struct{ Prefix string }

// AllowIPs answers 403 to clients outside the ranges, or with Deny to those inside.
type AllowIPs struct {
	Ranges []netip.Prefix
	Deny   bool
	// Depth counts from the right of X-Forwarded-For, and 0 is the socket's peer. Other depths work only on a listener
	// that has trusted proxies, or that trusts just as many hops.
	Depth int
	// Excluded is as in [IPStrategy].
	Excluded []netip.Prefix `json:",omitzero"`
	// Status, if it is not 0, takes the place of 403.
	Status uint16 `json:",omitzero"`
}

// The depths that are no count.
const (
	// TrustedDepth means however many hops the listener trusts.
	TrustedDepth = -1
	// EveryDepth tests each IP in X-Forwarded-For as it came, whether or not the listener trusts it. A
	// client that forges one can only shut itself out. It is for fleets with Fabio's dialect alone.
	EveryDepth = -2
)

// CORS answers preflight requests, and marks responses to the allowed origins.
type CORS struct {
	// Origins are exact, or "*".
	Origins, OriginRegexes          []string
	Methods, Headers, ExposeHeaders []string
	Credentials                     bool
	MaxAge                          time.Duration
	// ForGRPCWeb leaves alone all but gRPC-Web requests and their preflights.
	ForGRPCWeb bool
}

// RateLimit answers 429 past a rate. Each Envoy counts for itself.
type RateLimit struct {
	Requests uint32
	Per      time.Duration
	// Burst is the most requests that may come at once.
	Burst uint32
	// PerClient counts each client IP apart, and PerHeader each value of that header.
	PerClient bool
	PerHeader string
	// Client says which IP is the client's. If it is nil, that is the one that the listener trusts.
	Client *IPStrategy `json:",omitzero"`
	// AfterAuth counts only the requests that basic and forward auth admit. PerUser then counts each user of basic auth apart.
	AfterAuth, PerUser bool
}

// LimitBody answers 413 to a request whose body has more than Max bytes. A body of unknown length
// is read whole before it is forwarded, and may have no more than [MaxBufferedBody] bytes.
type LimitBody struct{ Max int64 }

// MaxBufferedBody bounds the memory that one request can take under [LimitBody].
const MaxBufferedBody = 32 << 20

// LimitConcurrency caps the requests, or for TCP the connections, that one Envoy has open to the pool.
type LimitConcurrency struct {
	Max uint32
	// Status is what the requests beyond it get, in place of 503.
	Status uint16 `json:",omitzero"`
}

// Retry replaces the default retries, which are only for requests that no instance has seen. Its yaml tags are the keys under retry.
type Retry struct {
	// Attempts counts the first one too.
	Attempts uint32        `yaml:"attempts"`
	Pause    time.Duration `yaml:"pause"`
	// Statuses are answers that are retried too: with IdempotentOnly for the methods that are safe
	// to repeat, and otherwise for all.
	Statuses       []uint32 `yaml:"statuses"`
	IdempotentOnly bool
	// StatusesOnly retries no failed connection, unless 502 is among the statuses.
	StatusesOnly bool `json:",omitzero"`
	// Methods, if there are any, are the only ones that the step is for.
	Methods []string `json:",omitzero"`
	// On are further cases that are retried, by Envoy's names for them.
	On []string
}

// HashOn adds a part of the request to the hash by which an instance is chosen. One of Header,
// Query, Cookie and ClientIP is set.
type HashOn struct {
	Header, Query, Cookie string
	ClientIP              bool
	// Issue makes the cookie where there is none, with this path. A MaxAge of 0 is for the session.
	Issue  bool
	Path   string
	MaxAge time.Duration
	// Final skips the later ones, if there is a hash by now.
	Final bool
	// ChoosesPool has the hash choose among the route's destinations too.
	ChoosesPool bool `json:",omitzero"`
}

// Timeout bounds a whole request, and a silence within one. Zero leaves either as it is.
type Timeout struct {
	Request, Idle time.Duration
	// Headers bounds each attempt's wait for the start of the response.
	Headers time.Duration `json:",omitzero"`
}

// Sticky keeps a client on one instance, by a cookie.
type Sticky struct {
	Cookie string
	// Path defaults to /.
	Path, Domain string
	MaxAge       time.Duration
	Secure       bool
	// SameSite is empty, Lax, Strict or None.
	SameSite string
}

// Template is a header's value: text, and facts of the request.
type Template []Fragment

// Fragment is a fact, or else text.
type Fragment struct {
	Text string
	Fact Fact
}

// Fact is something about a request.
type Fact uint8

// The facts.
const (
	// RequestHost has the port, if the client sent one.
	RequestHost Fact = iota + 1
	// RequestPath is without the query, and RequestTarget with it.
	RequestPath
	RequestTarget
	RequestScheme
	// ClientAddress heeds the listener's trusted hops.
	ClientAddress
	ListenerPort
	ClientAddressAndPort
)

// Text returns the template of some text alone, which is empty for none.
func Text(text string) Template {
	if text == "" {
		return nil
	}
	return Template{{Text: text}}
}

// Fill returns the template's text, with these values for its facts.
func (t Template) Fill(facts map[Fact]string) string {
	var text strings.Builder
	for _, fragment := range t {
		text.WriteString(fragment.Text + facts[fragment.Fact])
	}
	return text.String()
}

// MaxSteps limits a route's steps, with its middlewares spelt out.
const MaxSteps = 128

// Flatten replaces each [Use] with the steps that find gives for it. A nil find knows no middleware.
func Flatten(steps []Step, find func(Name) ([]Step, bool)) (flat []Step, err error) {
	visited := 0
	var add func(steps []Step, within []Name) error
	add = func(steps []Step, within []Name) error {
		for _, step := range steps {
			visited++
			if visited > MaxSteps {
				return errTooManySteps
			}
			use, isUse := step.(Use)
			if !isUse {
				flat = append(flat, step)
				continue
			}
			if slices.Contains(within, use.Middleware) {
				return fmt.Errorf("middleware %q uses itself", use.Middleware.Name)
			}
			var inner []Step
			var found bool
			if find != nil {
				inner, found = find(use.Middleware)
			}
			if !found {
				return fmt.Errorf("middleware %q %w", use.Middleware.Name, ErrUndefined)
			}
			if err := add(inner, append(within, use.Middleware)); err != nil {
				return err
			}
		}
		return nil
	}
	if err := add(steps, nil); err != nil {
		return nil, err
	}
	return flat, nil
}

// ErrUndefined is the error for a middleware that a route uses, and that nobody defines.
var ErrUndefined = errors.New("is not defined")

var errTooManySteps = fmt.Errorf("it has more than %d steps", MaxSteps)

// StepsOf returns the steps of one type.
func StepsOf[S Step](steps []Step) (found []S) {
	for _, step := range steps {
		if s, ok := step.(S); ok {
			found = append(found, s)
		}
	}
	return found
}
