package routespec

import (
	"errors"
	"fmt"
	"net/netip"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/text/choice"
	"github.com/muster/muster/internal/yamlfile"
)

var errEmpty = errors.New("the value is empty")

// Text is a text that is not empty. An empty one would read as if its key were absent.
type Text string

// UnmarshalText refuses an empty text.
func (t *Text) UnmarshalText(text []byte) error {
	*t = Text(text)
	if len(text) == 0 {
		return errEmpty
	}
	return nil
}

// Regex is a Go regular expression that Envoy takes.
type Regex string

// UnmarshalText checks an expression.
func (r *Regex) UnmarshalText(text []byte) error {
	*r = Regex(text)
	if len(text) == 0 {
		return errEmpty
	}
	return routing.ValidateRegex(string(text))
}

// Host is a name, an IP, "*." and a domain, or "*". It is in lower case.
type Host string

// UnmarshalText reads a host in any case.
func (h *Host) UnmarshalText(text []byte) error {
	host := strings.TrimSuffix(strings.ToLower(string(text)), ".")
	domain, isWildcard := strings.CutPrefix(host, "*.")
	if host != "*" && routing.ValidateHost(domain) != nil || isWildcard && strings.Contains(domain, ":") {
		return fmt.Errorf("%.80q is not a host: want an ASCII name such as api.example.com or *.example.com, "+
			"with no scheme, port or path", text)
	}
	*h = Host(host)
	return nil
}

// Path is a path as it is on the wire.
type Path string

// urlPath is RFC 3986's path alphabet without "*", which people write when they mean a glob.
var urlPath = regexp.MustCompile(`^(/([A-Za-z0-9._~!$&'()+,;=:@-]|%[0-9A-Fa-f]{2})*)+$`)

// UnmarshalText reads a path into the form that gateways bring requests into before they match.
func (p *Path) UnmarshalText(text []byte) error {
	switch value := string(text); {
	case len(value) > routing.MaxTextLength:
		return fmt.Errorf("the path is longer than %d bytes", routing.MaxTextLength)
	case !strings.HasPrefix(value, "/"):
		return fmt.Errorf("path %q does not start with /", value)
	case !urlPath.MatchString(value):
		return fmt.Errorf("path %q is not a plain prefix: it takes no pattern or query, "+
			"and other characters must be percent-encoded", value)
	default:
		*p = Path(path.Clean(value))
		if *p != "/" && strings.HasSuffix(value, "/") {
			*p += "/"
		}
		return nil
	}
}

// Prefix is a path of whole segments.
type Prefix string

// UnmarshalText reads a path, and drops a slash at its end.
func (p *Prefix) UnmarshalText(text []byte) error {
	var whole Path
	err := whole.UnmarshalText(text)
	*p = Prefix(path.Clean(string(whole)))
	return err
}

// StripPrefix is a prefix, or with OwnPath the route's path.
type StripPrefix struct {
	OwnPath bool
	Prefix  Prefix
}

// UnmarshalText reads a boolean or a path.
func (s *StripPrefix) UnmarshalText(text []byte) (err error) {
	if strings.HasPrefix(string(text), "/") {
		return s.Prefix.UnmarshalText(text)
	}
	s.OwnPath, err = yamlfile.ParseBool(string(text))
	if err != nil {
		return fmt.Errorf("want true, false or a path, got %.80q", text)
	}
	return nil
}

// Port is a port other than 0.
type Port uint16

// UnmarshalText reads a number.
func (p *Port) UnmarshalText(text []byte) error {
	number, err := strconv.ParseUint(string(text), 10, 16)
	if err != nil || number == 0 {
		return fmt.Errorf("%.80q is not a number from 1 to 65535", text)
	}
	*p = Port(number)
	return nil
}

// HTTPSRedirect says whether to redirect to HTTPS. It has a port only if one was given.
type HTTPSRedirect struct {
	Enabled bool
	Port    Port
}

// UnmarshalText reads a boolean or a port.
func (r *HTTPSRedirect) UnmarshalText(text []byte) (err error) {
	r.Enabled, err = yamlfile.ParseBool(string(text))
	if err != nil {
		r.Enabled, err = true, r.Port.UnmarshalText(text)
	}
	if err != nil {
		return fmt.Errorf("want true, false or a port, got %.80q", text)
	}
	return nil
}

// Range is an IP or a CIDR range.
type Range netip.Prefix

// UnmarshalText reads an IP or a range.
func (r *Range) UnmarshalText(text []byte) error {
	ranges, err := routing.ParseRanges(string(text))
	if err == nil {
		*r = Range(ranges[0])
	}
	return err
}

// Prefixes converts ranges to the form that package routing has.
func Prefixes(ranges []Range) []netip.Prefix {
	return lists.Map(ranges, func(r Range) netip.Prefix { return netip.Prefix(r) })
}

// Share is a service's part of a route's traffic.
type Share struct {
	Service string
	Weight  uint16
}

// UnmarshalText reads SERVICE:WEIGHT.
func (s *Share) UnmarshalText(text []byte) error {
	service, number, _ := strings.Cut(string(text), ":")
	weight, err := strconv.ParseUint(strings.TrimSpace(number), 10, 16)
	service = strings.TrimSpace(service)
	if err != nil || service == "" {
		return fmt.Errorf("%.80q is not SERVICE:WEIGHT, with a weight from 0 to 65535", text)
	}
	*s = Share{service, uint16(weight)}
	return nil
}

// TCPTLS is what a TCP route does about its clients' TLS.
type TCPTLS string

const (
	passthrough TCPTLS = "passthrough"
	terminate   TCPTLS = "terminate"
)

// UnmarshalText reads a mode.
func (t *TCPTLS) UnmarshalText(text []byte) error {
	return choice.Parse(t, text, "a way to treat TLS", passthrough, terminate)
}

// UpstreamTLS is whether instances are spoken to by TLS, and are verified.
type UpstreamTLS routing.UpstreamTLS

// UnmarshalText reads a boolean or skip_verify.
func (t *UpstreamTLS) UnmarshalText(text []byte) error {
	skip := strings.EqualFold(string(text), "skip_verify")
	enabled, err := yamlfile.ParseBool(string(text))
	if err != nil && !skip {
		return fmt.Errorf("want true, false or skip_verify, got %.80q", text)
	}
	*t = UpstreamTLS{Enabled: enabled || skip, SkipVerify: skip}
	return nil
}

// Balance is how an instance is chosen.
type Balance string

var balances = map[Balance]routing.Balance{"least_request": routing.LeastRequest, "random": routing.Random, "client_ip": routing.ByClientIP}

// UnmarshalText reads a method.
func (b *Balance) UnmarshalText(text []byte) error {
	return choice.Parse(b, text, "a balancing method", "round_robin", "least_request", "random", "client_ip")
}

var (
	facts = map[string]routing.Fact{
		"{host}": routing.RequestHost, "{path}": routing.RequestPath, "{uri}": routing.RequestTarget,
		"{scheme}": routing.RequestScheme, "{client_ip}": routing.ClientAddress, "{port}": routing.ListenerPort,
	}
	placeholder = regexp.MustCompile(`\{[a-z_]+\}`)
)

// template finds the placeholders in a text. It leaves all other braces as they are, since a header may hold JSON.
func (t Text) template() (fragments routing.Template) {
	text, done := string(t), 0
	for _, at := range placeholder.FindAllStringIndex(text, -1) {
		if fact, known := facts[text[at[0]:at[1]]]; known {
			fragments = append(fragments, routing.Text(text[done:at[0]])...)
			fragments = append(fragments, routing.Fragment{Fact: fact})
			done = at[1]
		}
	}
	return append(fragments, routing.Text(text[done:])...)
}
