package config

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/yamlfile"
)

// Listener has the keys of one of a fleet's listeners.
type Listener struct {
	yamlfile.Position
	Name        string               `yaml:"name"`
	Address     BindAddress          `yaml:"address"`
	DualStack   bool                 `yaml:"dual_stack"`
	Protocol    fleet.Protocol       `yaml:"protocol"`
	Routes      fleet.RouteSelection `yaml:"routes" null:"refused"`
	Passthrough bool                 `yaml:"passthrough"`

	Middlewares     []MiddlewareName `yaml:"middlewares" null:"refused"`
	MiddlewaresFrom []string         `yaml:"middlewares_from" null:"refused"`
	Closed          *string          `yaml:"closed" null:"refused"`

	RedirectToHTTPS routespec.HTTPSRedirect `yaml:"redirect_to_https"`
	Redirect        *ListenerRedirect       `yaml:"redirect"`

	ProxyProtocol     bool              `yaml:"proxy_protocol"`
	ProxyProtocolFrom []routespec.Range `yaml:"proxy_protocol_from"`
	TrustedHops       uint8             `yaml:"trusted_hops"`
	TrustedProxies    []routespec.Range `yaml:"trusted_proxies"`

	Strict       []routing.Strictness `yaml:"strict"`
	Upgrades     []routing.Upgrade    `yaml:"upgrades"`
	ReadTimeout  time.Duration        `yaml:"read_timeout"`
	WriteTimeout time.Duration        `yaml:"write_timeout"`
	IdleTimeout  time.Duration        `yaml:"idle_timeout"`

	ACME       string           `yaml:"acme"`
	TLSOptions string           `yaml:"tls_options" null:"refused"`
	Traefik    fleet.EntryPoint `yaml:"traefik"`
}

// ListenerRedirect has the keys of a listener's redirect.
type ListenerRedirect struct {
	// To is the name of a listener, or a port.
	To        string `yaml:"to"`
	Scheme    string `yaml:"scheme"`
	Permanent *bool  `yaml:"permanent"`
	Priority  int32  `yaml:"priority"`
}

// MiddlewareName is the name of a middleware of the fleet, or of one that Traefik's tags define.
type MiddlewareName string

// UnmarshalText reads NAME, or NAME@PROVIDER as Traefik writes it.
func (m *MiddlewareName) UnmarshalText(text []byte) error {
	*m = MiddlewareName(strings.TrimSpace(string(text)))
	if m.parse().Name == "" {
		return fmt.Errorf("%.80q is not a middleware: want NAME, or NAME@ and one of file, consulcatalog, nomad, docker and marathon", text)
	}
	return nil
}

// parse returns the name as routes have it, or the zero value for one that is malformed.
func (m MiddlewareName) parse() routing.Name {
	name, provider, _ := strings.Cut(string(m), "@")
	// Traefik adds a namespace to a provider's name after a hyphen.
	switch provider, _, _ = strings.Cut(provider, "-"); provider {
	case "", "file":
		return routing.Name{Name: name}
	case "consulcatalog", "nomad", "docker", "marathon":
		return routing.Name{Dialect: string(fleet.Traefik), Name: name}
	}
	return routing.Name{}
}

func (g Gateway) addListeners(f *fleet.Fleet) error {
	for _, l := range g.Listeners {
		listener := l.convert(f.Namespaces[0])
		redirect, err := g.redirectOf(l)
		if err = cmp.Or(l.checkProtocol(listener), l.checkValues(), err); err != nil {
			return err
		}
		if l.Traefik.TLSOptions != "" && g.Traefik.EntryPointTLS {
			return l.Key("traefik").Errorf("its tls_options cannot hold beside the fleet's traefik.entrypoint_tls: remove that")
		}
		listener.Redirect = redirect
		f.Listeners = append(f.Listeners, listener)
	}
	return nil
}

// convert returns the listener with its defaults, and without its redirect. The namespace is the fleet's first.
func (l Listener) convert(namespace string) fleet.Listener {
	listener := fleet.Listener{
		Name: l.Name, Address: netip.AddrPort(l.Address), DualStack: l.DualStack,
		Protocol: cmp.Or(l.Protocol, fleet.HTTP), Routes: cmp.Or(l.Routes, fleet.AllRoutes), Passthrough: l.Passthrough,
		ProxyProtocol: l.ProxyProtocol, ProxyProtocolFrom: prefixes(l.ProxyProtocolFrom),
		TrustedHops: uint32(l.TrustedHops), TrustedProxies: prefixes(l.TrustedProxies),
		HTTP:     routing.NewHTTPOptions(l.Strict, l.Upgrades),
		Timeouts: fleet.Timeouts{Read: l.ReadTimeout, Write: l.WriteTimeout, Idle: l.IdleTimeout},

		Closed:     *cmp.Or(l.Closed, new("")),
		TLSOptions: strings.TrimSuffix(l.TLSOptions, "@file"),
		EntryPoint: l.Traefik,
		ACME:       l.ACME,
	}
	listener.EntryPoint.TLSOptions = strings.TrimSuffix(l.Traefik.TLSOptions, "@file")
	// A TCP port is usually meant for one service, which a route that names no listener could displace.
	if l.Protocol == fleet.TCP {
		listener.Routes = cmp.Or(l.Routes, fleet.NamedRoutes)
	}
	for _, name := range l.Middlewares {
		listener.Middlewares = append(listener.Middlewares, name.parse())
	}
	for _, service := range l.MiddlewaresFrom {
		listener.MiddlewaresFrom = append(listener.MiddlewaresFrom, catalog.ParseServiceName(service, namespace))
	}
	if len(l.Middlewares) > 0 && len(l.MiddlewaresFrom) == 0 {
		listener.MiddlewaresFrom = []catalog.ServiceName{{Namespace: namespace, Name: "*"}}
	}
	return listener
}

// checkProtocol refuses the keys that mean nothing for the listener's protocol.
func (l Listener) checkProtocol(listener fleet.Listener) error {
	const noHTTP, noConnections, noTLS = "a %s listener reads no HTTP", "a %s listener has no connections", "a listener of protocol %s ends no TLS"
	isHTTP, isUDP := listener.ReadsHTTP(), l.Protocol == fleet.UDP
	needsHTTP := func(kind routing.Strictness) bool { return kind != routing.StrictIdle }
	for _, rule := range []struct {
		key    string
		broken bool
		why    string
	}{
		{"passthrough", l.Passthrough && l.Protocol != fleet.HTTPS, "it is for https listeners, not %s; a tcp listener passes TLS through as it is"},
		{"trusted_hops", l.TrustedHops > 0 && !isHTTP, "a %s listener sees no X-Forwarded-For; it may want proxy_protocol"},
		{"trusted_proxies", len(l.TrustedProxies) > 0 && !isHTTP, "a %s listener sees no X-Forwarded-For; it may want proxy_protocol_from"},
		{"upgrades", len(l.Upgrades) > 0 && !isHTTP, noHTTP + ", so every upgrade passes it"},
		{"strict", !isHTTP && slices.ContainsFunc(l.Strict, needsHTTP), noHTTP + ", so only " + string(routing.StrictIdle) + " applies to it"},
		{"read_timeout", l.ReadTimeout != 0 && !isHTTP, noHTTP},
		{"write_timeout", l.WriteTimeout != 0 && !isHTTP, noHTTP},
		{"redirect_to_https", l.RedirectToHTTPS.Enabled && !listener.ServesPlainHTTP(), "it is for http listeners, not %s"},
		{"redirect", l.Redirect != nil && !listener.ServesPlainHTTP(), "it is for http listeners, not %s"},
		{"proxy_protocol", l.ProxyProtocol && isUDP, noConnections},
		{"proxy_protocol_from", len(l.ProxyProtocolFrom) > 0 && isUDP, noConnections},
		{"tls_options", l.TLSOptions != "" && (isUDP || listener.Protocol == fleet.HTTP), noTLS},
		{"traefik", l.Traefik.TLS && !listener.ServesTLS(), "a listener of protocol %s speaks no HTTPS"},
	} {
		if rule.broken {
			return l.Key(rule.key).Errorf(rule.why, listener.Protocol)
		}
	}
	return nil
}

// checkValues refuses the values that are wrong whatever the protocol.
func (l Listener) checkValues() error {
	switch {
	case l.DualStack && !netip.AddrPort(l.Address).Addr().IsUnspecified():
		return l.Key("dual_stack").Errorf("it is for an address with no IP, such as :443")
	case l.TrustedHops > 0 && len(l.TrustedProxies) > 0:
		return l.Key("trusted_proxies").Errorf("a listener has either this or trusted_hops")
	case l.ProxyProtocol && len(l.ProxyProtocolFrom) > 0:
		return l.Key("proxy_protocol_from").Errorf("a listener has either this or proxy_protocol")
	case l.Closed != nil && strings.TrimSpace(*l.Closed) == "":
		return l.Key("closed").Errorf("give the reason, or remove the key to open the listener")
	case l.Closed != nil && strings.EqualFold(*l.Closed, "false"):
		return l.Key("closed").Errorf("it takes a reason, not true or false: remove the key to open the listener")
	case l.Traefik.TLSOptions != "" && !l.Traefik.TLS:
		return l.Key("traefik").Errorf("its tls_options need tls: true")
	}
	if err := routing.ValidateDurations(l.ReadTimeout, l.WriteTimeout, l.IdleTimeout); err != nil {
		return l.Errorf("a timeout: %w", err)
	}
	return nil
}

// redirectOf returns the redirect that either of a listener's two keys asks for.
func (g Gateway) redirectOf(l Listener) (none fleet.Redirect, _ error) {
	key, given := l.Key("redirect"), l.Redirect
	switch {
	case l.RedirectToHTTPS.Enabled && given != nil:
		return none, key.Errorf("a listener has either this or redirect_to_https")
	case l.RedirectToHTTPS.Enabled:
		key, given = l.Key("redirect_to_https"), &ListenerRedirect{}
	case given == nil:
		return none, nil
	}
	redirect := fleet.Redirect{Priority: int64(given.Priority), RedirectScheme: routing.RedirectScheme{
		Scheme: cmp.Or(strings.ToLower(given.Scheme), "https"), Port: cmp.Or(uint16(l.RedirectToHTTPS.Port), g.portOf(given.To)),
		Status: routing.RedirectStatus{Get: http.StatusMovedPermanently, Other: http.StatusPermanentRedirect},
	}}
	if given.Permanent != nil && !*given.Permanent {
		redirect.Status = routing.RedirectStatus{Get: http.StatusFound, Other: http.StatusTemporaryRedirect}
	}
	switch err := redirect.ValidateStep(); {
	case err != nil:
		return none, key.Errorf("%w", err)
	case redirect.Port == 0 && given.To != "":
		return none, key.Errorf("%.80q is neither a port nor a listener of the fleet", given.To)
	case redirect.Port == 0:
		return none, key.Errorf("the fleet has no https listener: add one, or give the port to redirect to")
	}
	return redirect, nil
}

// portOf returns the port that a redirect leads to: a number, that of a listener, or by default that of the first https one.
// It returns 0 if there is none.
func (g Gateway) portOf(to string) uint16 {
	for _, l := range g.Listeners {
		if l.Name == to || to == "" && l.Protocol == fleet.HTTPS {
			return netip.AddrPort(l.Address).Port()
		}
	}
	var port routespec.Port
	_ = port.UnmarshalText([]byte(strings.TrimPrefix(to, ":"))) // It stays 0.
	return uint16(port)
}

// TLSOptions has the keys of a named set of TLS settings.
type TLSOptions struct {
	yamlfile.Position
	yamlfile.NoBlanks
	Name string `yaml:"name"`
	fleet.TLSSettings
	ClientCAFiles []string `yaml:"client_ca_files" path:"yes"`
}

func (g Gateway) addTLSOptions(f *fleet.Fleet) error {
	for i, options := range g.TLSOptions {
		if options.Name == "" || slices.ContainsFunc(g.TLSOptions[:i], func(other TLSOptions) bool { return other.Name == options.Name }) {
			return options.Errorf("it needs a name of its own")
		}
		if err := options.Complete(len(options.ClientCAFiles) > 0); err != nil {
			return options.Errorf("%w", err)
		}
		f.TLSOptions = append(f.TLSOptions, fleet.TLSOptions{Name: options.Name, TLSSettings: options.TLSSettings})
	}
	return nil
}

// prefixes converts ranges, and returns nil for none.
func prefixes(ranges []routespec.Range) []netip.Prefix {
	return slices.Concat(routespec.Prefixes(ranges))
}
