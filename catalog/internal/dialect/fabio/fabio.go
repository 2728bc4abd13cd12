// Package fabio reads Fabio's urlprefix- tags.
package fabio

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

const dialectName = "fabio"

// The limits on one instance's tags.
const (
	maxSources      = 256
	maxSourceLength = 1024
	// maxOptionsLength has room for an address list of the greatest length.
	maxOptionsLength = 32 << 10
)

type parser struct{ prefix string }

// New returns the parser for a fleet.
func New(f *fleet.Fleet) (dialect.Parser, error) {
	prefix := cmp.Or(f.Tags.Fabio.Prefix, "urlprefix-")
	if strings.ContainsFunc(prefix, unicode.IsSpace) {
		return nil, fmt.Errorf("prefix %q has a space in it", prefix)
	}
	return &parser{prefix: prefix}, nil
}

func (p *parser) Read(subject dialect.Subject) (reading dialect.Reading) {
	tags := map[string]*tag{}
	var lostGuard *tag
	for _, text := range subject.Tags {
		text = strings.TrimSpace(text)
		if !strings.HasPrefix(text, p.prefix) {
			continue
		}
		if subject.App != nil {
			// A label with no value.
			text = strings.TrimSuffix(text, "=")
		}
		t := &tag{text: text, reading: &reading}
		if err := t.parse(p.prefix, subject.Datacenter); err != nil {
			t.report(err, "correct the tag; until then it makes no route")
			source, _, _ := strings.Cut(strings.TrimSpace(text[len(p.prefix):]), " ")
			t.drop(source)
			if t.options.guarded() {
				lostGuard = t
			}
			continue
		}
		name := t.source.String()
		tags[name] = t.over(tags[name])
		if len(tags) > maxSources {
			reading.Mistakes = nil
			t.report(fmt.Errorf("the instance has more than %d sources, so it gets no route", maxSources), "use fewer, with globs or shorter paths")
			return reading
		}
	}
	for _, name := range slices.Sorted(maps.Keys(tags)) {
		if t := tags[name]; t.source.tcp {
			t.addTCPRoute()
		} else {
			t.addRoute()
		}
	}
	if lostGuard != nil {
		reading.LoseGuard(lostGuard.shown())
	}
	return reading
}

// tag is one urlprefix- tag: a source, which is what it matches, and its options.
type tag struct {
	text    string
	source  source
	options options
	reading *dialect.Reading
}

func (t *tag) parse(prefix, datacenter string) (err error) {
	text, rest, _ := strings.Cut(strings.TrimSpace(t.text[len(prefix):]), " ")
	t.options = t.parseOptions(rest)
	if len(text) > maxSourceLength {
		return fmt.Errorf("the source is longer than %d bytes", maxSourceLength)
	}
	t.source, err = parseSource(text, datacenter, t.options.protocol == "tcp")
	return err
}

// over picks one of two tags with the same source: the later, unless only the earlier is guarded.
func (t *tag) over(earlier *tag) *tag {
	if earlier == nil || earlier.text == t.text {
		return t
	}
	winner, loser := t, earlier
	if earlier.options.guarded() && !t.options.guarded() {
		winner, loser = earlier, t
	}
	loser.report(errors.New("another tag of the instance has the same source, so this one is ignored"), "keep one tag for each source")
	return winner
}

func (t *tag) report(cause error, fix string) { t.reading.Report(t.shown(), cause, fix) }

// drop records that the tag gives no route for a source, because of the error that was just reported.
func (t *tag) drop(source string) {
	host, _, _ := strings.Cut(source, "/")
	hosts := routing.HostsIn(host)
	t.reading.Drop(routing.DroppedRoute{
		Name: routing.Name{Dialect: dialectName, Name: strings.Join(hosts, ",")}.String(), Tags: fmt.Sprintf("%.200s", t.shown()),
		TCP: t.options.protocol == "tcp", Hosts: hosts,
	})
}

func (t *tag) warn(cause error, fix string) { t.reading.Warn(t.shown(), cause, fix) }

// shown is the tag without a password that a redirect's URL may hold.
func (t *tag) shown() string { return userInfo.ReplaceAllString(t.text, "//") }

func (t *tag) name() routing.Name { return routing.Name{Dialect: dialectName, Name: t.source.String()} }

func (t *tag) placement() routing.Placement {
	return routing.Placement{Name: t.name().String(), Tags: fmt.Sprintf("%.200s", t.shown()), Priority: t.source.priority()}
}

// addRoute adds the tag's HTTP route. The options go on the backend, so that all services with one source have equal
// routes, and no service's route leads past another's access rules.
func (t *tag) addRoute() {
	route := routing.Route{Placement: t.placement(), Rule: routing.Rule{t.source.when}, Transport: t.source.transport()}
	if t.options.proxyProtocol {
		t.warn(errors.New("pxyproto is for proto=tcp only, so it is ignored"), "remove it")
	}
	if t.options.redirect == "" {
		if tls := t.options.upstream().TLS; tls.Enabled && !tls.SkipVerify && tls.ServerName == "" {
			t.warn(errors.New("the certificate must be valid for the request's host, where Fabio verifies the instance's address"), "name the certificate's host with host=NAME")
		}
		route.To = t.join(routing.Backend{Name: t.name(), Upstream: t.options.upstream(), Steps: append(t.guards(), t.options.rewrites()...)})
	} else if err := t.redirect(&route); err != nil {
		const fix = "write it as in redirect=301,https://example.com$path"
		if !t.options.guarded() {
			t.report(err, fix+"; until then the tag makes no route")
			t.drop(t.source.String())
			return
		}
		// Were it left out, its requests would fall through to a route that is open.
		route.Steps = []routing.Step{routing.Refuse{Reason: t.refuse(err, fix)}}
	}
	t.reading.Routes = append(t.reading.Routes, route)
}

func (t *tag) join(backend routing.Backend) []routing.Destination {
	t.reading.Memberships = append(t.reading.Memberships, dialect.Membership{Backend: backend, Fraction: t.options.weight, NeedsPassingCheck: true})
	return []routing.Destination{{Backend: backend.Name}}
}

func (o options) upstream() routing.Upstream {
	upstream := routing.Upstream{HostIsAddress: o.host == "dst"}
	if o.protocol == "grpc" || o.protocol == "grpcs" {
		upstream.Protocol = catalog.GRPC
	}
	if o.protocol == "https" || o.protocol == "grpcs" {
		upstream.TLS = routing.UpstreamTLS{Enabled: true, SkipVerify: o.skipVerify}
		if name := (&url.URL{Host: o.host}).Hostname(); o.host != "dst" && routing.ValidateHost(name) == nil {
			upstream.TLS.ServerName = name
		}
		if o.protocol == "grpcs" && o.grpcServerName != "" {
			upstream.TLS.ServerName = o.grpcServerName
		}
	}
	return upstream
}

func (o options) rewrites() (steps []routing.Step) {
	if o.strip != "" {
		steps = append(steps, routing.StripPrefix{Prefixes: []string{o.strip}, KeepIn: "X-Forwarded-Prefix"})
	}
	if o.prepend != "" {
		steps = append(steps, routing.AddPrefix{Prefix: o.prepend})
	}
	if o.host != "" && o.host != "dst" {
		steps = append(steps, routing.RewriteHost{Host: o.host})
	}
	return steps
}

func (t *tag) addTCPRoute() {
	o, s := t.options, t.source
	if o.strip+o.prepend+o.host+o.redirect != "" || o.protocol != "" && o.protocol != "tcp" {
		t.warn(errors.New("the route is for TCP, so its options for HTTP are ignored"), "keep only proto=tcp, weight, allow, deny and pxyproto")
	}
	route := routing.TCPRoute{Placement: t.placement(), Rule: routing.Rule{s.when}, Steps: t.guards()}
	if s.port == 0 {
		route.TLS = routing.PassTLS
	} else {
		route.Port = s.port
		route.Bind, _ = netip.ParseAddr(s.host) // With a port, the host is an IP or empty.
	}
	backend := routing.Backend{Name: t.name()}
	if len(route.Steps) > 0 {
		// A backend's steps are for HTTP, so only a pool of its own keeps an open route from leading here.
		backend.Name.Name += "+" + hashOfGuards(route.Steps)
	}
	if o.proxyProtocol {
		backend.Upstream.ProxyProtocol = 1
	}
	route.To = t.join(backend)
	t.reading.TCPRoutes = append(t.reading.TCPRoutes, route)
}

// hashOfGuards names the cluster of a guarded TCP route. A change would drain that, so the hashed text must stay the same from
// release to release, whatever fields an address list gains.
func hashOfGuards(steps []routing.Step) string {
	var texts []string
	for _, step := range steps {
		text := fmt.Sprint(step)
		if list, isList := step.(routing.AllowIPs); isList {
			text = fmt.Sprintf("{%v %t %d}", list.Ranges, list.Deny, list.Depth)
		}
		texts = append(texts, text)
	}
	return fmt.Sprintf("%08x", crc32.ChecksumIEEE(fmt.Append(nil, texts)))
}
