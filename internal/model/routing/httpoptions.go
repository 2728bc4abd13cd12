package routing

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/text/choice"
)

// HTTPOptions are what the operator can change of the requests that an HTTP listener takes. The
// zero value is Muster's defaults. It is comparable.
type HTTPOptions struct {
	// strict has a bit for each [Strictness] that applies.
	strict uint8
	// upgrades are the operator's kinds, sorted and joined by spaces.
	upgrades string
}

// Strictness names a kind of request that passes by default, and that a listener can refuse.
type Strictness string

// The kinds.
const (
	StrictHTTP10         Strictness = "http10"
	StrictMethods        Strictness = "custom_methods"
	StrictEscapedSlashes Strictness = "escaped_slashes"
	StrictUnderscores    Strictness = "underscores"
	StrictLargeHeaders   Strictness = "large_headers"
	StrictUpgrades       Strictness = "upgrades"
	StrictIdle           Strictness = "idle_streams"
)

var strictnesses = []Strictness{
	StrictHTTP10, StrictMethods, StrictEscapedSlashes, StrictUnderscores, StrictLargeHeaders, StrictUpgrades, StrictIdle,
}

// UnmarshalText reads a kind's name.
func (s *Strictness) UnmarshalText(text []byte) error {
	return choice.Parse(s, text, "a kind of request to refuse", strictnesses...)
}

// Upgrade is a protocol as the Upgrade header names it, in lower case.
type Upgrade string

// defaultUpgrades are, besides WebSocket, those of kubectl, Tailscale and Docker.
var defaultUpgrades = []Upgrade{"websocket", "spdy/3.1", "derp", "tailscale-control-protocol", "tcp"}

var upgradeName = regexp.MustCompile(`^[a-z0-9][a-z0-9._+/-]{0,63}$`)

// UnmarshalText reads a protocol in any case.
func (u *Upgrade) UnmarshalText(text []byte) error {
	name := strings.ToLower(strings.TrimSpace(string(text)))
	switch {
	case !upgradeName.MatchString(name):
		return fmt.Errorf("%s is not a protocol of the Upgrade header, such as SPDY/3.1", choice.Quote(string(text)))
	case name == "h2c" || name == "connect" || name == "connect-udp":
		return fmt.Errorf("%s cannot be passed on as an upgrade, since it would tunnel past every route", name)
	}
	*u = Upgrade(name)
	return nil
}

// NewHTTPOptions returns the options that refuse some kinds of request, and pass on some further upgrades.
func NewHTTPOptions(strict []Strictness, upgrades []Upgrade) (o HTTPOptions) {
	for _, kind := range strict {
		o.strict |= kind.bit()
	}
	for _, upgrade := range upgrades {
		o = o.With(HTTPOptions{upgrades: string(upgrade)})
	}
	return o
}

// With returns the union of two options.
func (o HTTPOptions) With(other HTTPOptions) HTTPOptions {
	names := strings.Fields(o.upgrades + " " + other.upgrades)
	slices.Sort(names)
	return HTTPOptions{o.strict | other.strict, strings.Join(slices.Compact(names), " ")}
}

func (s Strictness) bit() uint8 { return 1 << slices.Index(strictnesses, s) }

// Refuses reports whether a kind of request is refused.
func (o HTTPOptions) Refuses(kind Strictness) bool { return o.strict&kind.bit() != 0 }

// Upgrades lists the protocols to which a connection may switch.
func (o HTTPOptions) Upgrades() []Upgrade {
	all := slices.Clone(defaultUpgrades)
	if o.Refuses(StrictUpgrades) {
		all = all[:1]
	}
	for name := range strings.FieldsSeq(o.upgrades) {
		all = lists.AppendNew(all, Upgrade(name))
	}
	return all
}

// ForwardedHeaders are those in which proxies say where a request came from. A gateway takes them
// only from a proxy that it trusts.
var ForwardedHeaders = []string{
	"x-forwarded-for", "x-forwarded-proto", "x-forwarded-host", "x-forwarded-port", "x-forwarded-server", "x-forwarded-prefix",
	"x-forwarded-uri", "x-forwarded-method", "x-forwarded-tls-client-cert", "x-forwarded-tls-client-cert-info", "x-real-ip",
}
