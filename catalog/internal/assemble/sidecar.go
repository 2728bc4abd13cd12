package assemble

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"reflect"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
)

const localhost = "127.0.0.1"

// sidecarDraft adds listeners to a sidecar, refusing those that Envoy could not bind together.
type sidecarDraft struct {
	*assembly
	member member
	// dialled is the host at which peers reach the sidecar.
	dialled string
	sidecar merged.Sidecar
	bound   []binding
}

type binding struct {
	address netip.AddrPort
	owner   string
}

func (a *assembly) sidecar(m member, l location) merged.Sidecar {
	d := &sidecarDraft{assembly: a, member: m, dialled: l.dialled.Host, sidecar: merged.Sidecar{
		SidecarKey: merged.SidecarKey{Service: a.Service.Name, Pool: a.pool, Node: m.Node.Name, ProxyID: m.proxyID()},
		Source:     a.Source,
		InstanceID: m.ID,
		Allocation: m.Allocation,
		AccessLog:  m.settings.SidecarLog,
		Zone:       m.Node.ZoneName(),
	}}
	if authority := a.authority(m); authority != "" {
		d.sidecar.Identity = mesh.ServiceIdentity(authority, a.Source, a.Service.Name)
	} else if m.hasInboundSidecar() && !a.PlaintextMesh {
		d.sidecar.Refusal = noAuthorityReason + ": " + noAuthorityFix
		if !m.settings.Disabled {
			a.serviceProblem(noAuthorityReason, noAuthorityFix)
		}
	}
	upstreams := m.settings.Upstreams
	switch {
	case m.proxy != nil:
		d.sidecar.InstanceID = cmp.Or(m.proxy.For, m.ID)
		d.sidecar.BootstrapKeys = d.bootstrapKeys(m.proxy.BootstrapKeys)
		d.sidecar.MaxRequestHeadersKB, d.sidecar.Observability = m.proxy.MaxRequestHeadersKB, d.observability(m.proxy)
		d.addRegisteredListeners(m.proxy)
		d.addTransparent(m.proxy)
		upstreams = slices.Concat(m.proxy.Upstreams, upstreams)
	case m.settings.SidecarPort.IsSet() && l.err == nil:
		d.addInbound(taggedProxy(m, l))
	}
	d.addUpstreams(upstreams, len(upstreams)-len(m.settings.Upstreams))
	return d.sidecar
}

// oneForEachKey drops the repeats among some sidecars, in place. Of two with one key, it keeps what choose returns.
func oneForEachKey(sidecars []merged.Sidecar, choose func(kept, repeat merged.Sidecar) merged.Sidecar) []merged.Sidecar {
	kept, places := sidecars[:0], map[merged.SidecarKey]int{}
	for _, sidecar := range sidecars {
		if place, repeated := places[sidecar.SidecarKey]; repeated {
			kept[place] = choose(kept[place], sidecar)
		} else {
			places[sidecar.SidecarKey], kept = len(kept), append(kept, sidecar)
		}
	}
	return kept
}

// upstreamList is the upstreams that a sidecar asked for, of which the first few are from its registration, and those
// that it got.
type upstreamList struct {
	asked      []catalog.Upstream
	registered int
	granted    []merged.Upstream
}

// addUpstreams adds a listener for each upstream. It shares the previous instance's list where it can, as most
// instances have the same.
func (d *sidecarDraft) addUpstreams(asked []catalog.Upstream, registered int) {
	last := &d.lastUpstreams
	if registered == last.registered && slices.Equal(asked, last.asked) && !slices.ContainsFunc(last.granted, d.clashesWith) {
		d.sidecar.Upstreams = last.granted
		return
	}
	d.sidecar.Upstreams, d.bound = slices.Grow(d.sidecar.Upstreams, len(asked)), slices.Grow(d.bound, len(asked))
	for i, upstream := range asked {
		d.addUpstream(upstream, i < registered && !d.PlaintextMesh)
	}
	slices.SortFunc(d.sidecar.Upstreams, func(a, b merged.Upstream) int {
		return cmp.Or(a.Bind.Compare(b.Bind), cmp.Compare(a.Socket.Path, b.Socket.Path))
	})
	// A refusal has to be reported for each instance.
	if len(d.sidecar.Upstreams) == len(asked) {
		*last = upstreamList{asked, registered, d.sidecar.Upstreams}
	}
}

func (d *sidecarDraft) clashesWith(upstream merged.Upstream) bool {
	// A socket is checked anew for each instance.
	return upstream.Socket.Path != "" || merged.Overlap(upstream.Bind, d.ownApp()) || d.clash(upstream.Bind) >= 0
}

func (d *sidecarDraft) ownApp() (app netip.AddrPort) {
	if d.sidecar.Inbound != nil {
		app = d.sidecar.Inbound.App
	}
	return app
}

// clash returns the index of the listener that competes for an address, or -1.
func (d *sidecarDraft) clash(bind netip.AddrPort) int {
	return slices.IndexFunc(d.bound, func(other binding) bool { return merged.Overlap(other.address, bind) })
}

// taggedProxy is the registration that an instance's muster.sidecar.* tags stand for.
func taggedProxy(m member, l location) *catalog.Proxy {
	proxy := &catalog.Proxy{Instance: catalog.Instance{Address: l.dialled.Address}, App: l.own.Address}
	// Inside a network of their own, neither has the address that peers dial.
	if l.dialled.PrivatePort != 0 {
		proxy.Address, proxy.App = catalog.Address{Port: l.dialled.PrivatePort}, catalog.Address{Port: l.own.PrivatePort}
	}
	if m.settings.SidecarBind.IsValid() {
		proxy.Bind.Host = m.settings.SidecarBind.String()
	}
	if m.settings.SidecarApp.IsValid() {
		proxy.App.Host = m.settings.SidecarApp.String()
	}
	return proxy
}

func (d *sidecarDraft) addRegisteredListeners(proxy *catalog.Proxy) {
	d.addInbound(proxy)
	for _, exposed := range proxy.ExposedPaths {
		// Under Consul, the application's cluster is overridden for these listeners too.
		if !exposed.ForCheck && d.unappliedInboundJSON(proxy) != "" {
			continue
		}
		owner := fmt.Sprintf("exposed path %q", exposed.Path)
		anyPath := exposed.ForCheck && exposed.Path == ""
		if !anyPath && !strings.HasPrefix(exposed.Path, "/") || strings.ContainsFunc(exposed.Path, func(r rune) bool { return r <= ' ' || r > '~' }) {
			d.refuse(owner, "the path must start with / and hold no spaces or other special characters")
			continue
		}
		app, ok := d.app(owner, catalog.Address{Host: proxy.App.Host, Port: exposed.AppPort})
		if !ok {
			continue
		}
		bind, ok := d.bind(owner, d.inboundHost(proxy), exposed.ListenerPort, app)
		if !ok {
			continue
		}
		path := merged.ExposedPath{Bind: bind, App: app, Path: exposed.Path, Protocol: exposed.Protocol, Private: exposed.ForCheck}
		if exposed.ForCheck && !anyPath {
			path.Agent, _ = address.ParseIP(proxy.Node.Address) // With a name there is none.
		}
		d.sidecar.Exposed = append(d.sidecar.Exposed, path)
	}
	slices.SortFunc(d.sidecar.Exposed, func(a, b merged.ExposedPath) int { return a.Bind.Compare(b.Bind) })
}

func (d *sidecarDraft) addInbound(proxy *catalog.Proxy) {
	const owner = "the inbound listener"
	// Connect gives a proxy a port even where its instance only calls others.
	if proxy.App.Port == 0 && proxy.AppSocket == "" && d.member.proxy != nil {
		return
	}
	var app netip.AddrPort
	var ok bool
	if proxy.AppSocket != "" {
		ok = d.appSocket(owner, proxy.AppSocket)
	} else {
		app, ok = d.app(owner, proxy.App)
	}
	if !ok {
		return
	}
	bind, ok := d.bind(owner, d.inboundHost(proxy), cmp.Or(proxy.Bind.Port, proxy.Address.Port), app)
	if !ok {
		return
	}
	d.sidecar.Inbound = &merged.Inbound{
		Bind:           bind,
		App:            app,
		AppSocket:      proxy.AppSocket,
		Protocol:       cmp.Or(d.member.protocol(), d.result.Protocol),
		ConnectTimeout: proxy.ConnectTimeout,
		RequestTimeout: proxy.RequestTimeout,
		IdleTimeout:    proxy.IdleTimeout,
		MaxConnections: proxy.MaxConnections,
		ExactBalance:   proxy.ExactBalance,
		Connect:        d.member.proxy != nil,
		Callers:        d.callers(d.member),
	}
	d.overrideInbound(proxy)
}

// inboundHost returns the IP that inbound listeners bind: the override, else the proxy's own IP, else the wildcard of
// the family that peers dial.
func (d *sidecarDraft) inboundHost(proxy *catalog.Proxy) string {
	if proxy.Bind.Host != "" {
		return proxy.Bind.Host
	}
	if _, literal := address.ParseIP(proxy.Address.Host); literal && proxy.Address.Host == d.dialled {
		return proxy.Address.Host
	}
	dialled, literal := address.ParseIP(d.dialled)
	if !literal && address.IsHostName(d.dialled) {
		if ips := d.Resolve(d.dialled).IPs; len(ips) > 0 {
			dialled = ips[0]
		}
	}
	if dialled.Is6() {
		return "::"
	}
	return "0.0.0.0"
}

func (d *sidecarDraft) addUpstream(upstream catalog.Upstream, connect bool) {
	upstream.Service.Namespace = cmp.Or(upstream.Service.Namespace, d.Service.Name.Namespace)
	var bind netip.AddrPort
	owner, ok := "upstream "+upstream.Service.String(), false
	switch {
	case !d.mayOverride(upstream):
	case upstream.Socket.Path != "":
		ok = d.bindSocket(owner, upstream.Socket.Path)
	default:
		bind, ok = d.bind(owner, cmp.Or(upstream.Bind.Host, localhost), upstream.Bind.Port, d.ownApp())
	}
	if ok {
		d.sidecar.Upstreams = append(d.sidecar.Upstreams, merged.UpstreamOf(upstream, bind, connect))
	}
}

func (d *sidecarDraft) app(owner string, pair catalog.Address) (netip.AddrPort, bool) {
	pair.Host = cmp.Or(pair.Host, localhost)
	if pair.Port == 0 || !address.IsHost(pair.Host) {
		d.refuse(owner, fmt.Sprintf("the application's address %q cannot be dialled", pair))
		return netip.AddrPort{}, false
	}
	dial, _ := d.dialable(d.member.Instance, pair, d.Policy.CheckApp)
	if len(dial) == 0 {
		return netip.AddrPort{}, false
	}
	return dial[0], true
}

func (d *sidecarDraft) bind(owner, host string, port uint16, app netip.AddrPort) (netip.AddrPort, bool) {
	if strings.EqualFold(host, "localhost") {
		host = localhost
	}
	ip, literal := address.ParseIP(host)
	bind := netip.AddrPortFrom(ip, port)
	clash := d.clash(bind)
	switch {
	case !literal:
		d.refuse(owner, fmt.Sprintf("bind address %q is not an IP", host))
	case port == 0:
		d.refuse(owner, "it would listen on port 0")
	case merged.Overlap(bind, app):
		d.refuse(owner, fmt.Sprintf("port %d is the application's own", port))
	case clash >= 0:
		d.refuse(owner, fmt.Sprintf("port %d is taken by %s", port, d.bound[clash].owner))
	default:
		d.bound = append(d.bound, binding{bind, owner})
		return bind, true
	}
	return bind, false
}

// bootstrapKeys returns a proxy's bootstrap settings, without any statsd address that the policy refuses. It returns
// nil if there are none.
func (d *sidecarDraft) bootstrapKeys(keys catalog.BootstrapKeys) *catalog.BootstrapKeys {
	if reflect.ValueOf(keys).IsZero() {
		return nil
	}
	for _, sink := range []*string{&keys.StatsdURL, &keys.DogStatsdURL} {
		parsed, err := url.Parse(*sink)
		if err != nil {
			continue
		}
		if target, err := netip.ParseAddrPort(parsed.Host); err == nil {
			if err := d.Policy.CheckApp(netip.AddrPortFrom(target.Addr().Unmap(), target.Port())); err != nil {
				d.reportOn(d.member.Instance, catalog.Problem{
					Cause: "statsd address refused: " + err.Error(), Fix: "register another; until then the sidecar sends no statistics there", Severity: catalog.SeverityWarning,
				})
				*sink = ""
			}
		}
	}
	return &keys
}

func (d *sidecarDraft) refuse(owner, cause string) {
	d.instanceProblem(d.member.Instance, owner+": "+cause, "correct the registration; until then the sidecar lacks this listener")
}
