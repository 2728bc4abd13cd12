package listeners

import (
	"slices"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	setstatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/set_filter_state/v3"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate/filterchain"
)

// connections are those that share a connection manager's settings. Their filter chains differ only in the certificate.
type connections struct {
	// trusted says that the peer is one of the listener's trusted proxies.
	trusted bool
	// handshake is nil for plain text.
	handshake *Handshake
}

// chainName returns the name of the connections' filter chain for a certificate.
func (c connections) chainName(certificate string) string {
	name := "http"
	switch {
	case c.handshake != nil && c.handshake.OfHosts:
		name = "https~" + c.handshake.Name + ":" + certificate
	case c.handshake != nil:
		name = "https:" + certificate
	}
	if c.trusted {
		return "trusted:" + name
	}
	return name
}

// addHTTPChains adds the filter chains that speak HTTP. Trusted proxies get chains of their own, since Envoy can test a peer's
// address for a chain, and not for a change of headers before routing.
func (l Spec) addHTTPChains(listener *listenerv3.Listener, needs *resource.Needs) error {
	if !l.SpeaksHTTP() {
		return nil
	}
	needs.RouteTable = l.Name
	err := l.addChainsOfPeers(listener, false)
	if err == nil && len(l.TrustedProxies) > 0 {
		err = l.addChainsOfPeers(listener, true)
	}
	return err
}

func (l Spec) addChainsOfPeers(listener *listenerv3.Listener, trusted bool) error {
	if l.ServesPlainHTTP() {
		plain := connections{trusted: trusted}
		network, err := l.httpFilters(plain)
		if err != nil {
			return err
		}
		listener.FilterChains = append(listener.FilterChains, &listenerv3.FilterChain{Name: plain.chainName(""), Filters: network})
	}
	if !l.speaksHTTPS() {
		return nil
	}
	for _, handshake := range l.HTTPSHandshakes() {
		secure := connections{trusted, &handshake}
		network, err := l.httpFilters(secure)
		if err != nil {
			return err
		}
		for _, certificate := range l.certificatesOf(handshake) {
			chain := &listenerv3.FilterChain{Name: secure.chainName(certificate), Filters: network}
			l.endTLS(chain, []string{certificate}, handshake, "h2", "http/1.1")
			listener.FilterChains = append(listener.FilterChains, chain)
		}
	}
	return nil
}

// httpFilters returns the network filters of some connections. They keep the peer's address and the label of the handshake for
// routes to match on.
func (l Spec) httpFilters(c connections) ([]*listenerv3.Filter, error) {
	manager, err := l.connectionManager(c)
	if err != nil {
		return nil, err
	}
	state := filterchain.FilterState(envoyconf.PeerKey, "envoy.network.ip", envoyconf.Facts[routing.ClientAddress])
	if label := l.Label(c.handshake); label != "" {
		state = slices.Concat(state, filterchain.FilterState(envoyconf.HandshakeKey, "envoy.string", envoyconf.Format(routing.Text(label))))
	}
	var chain filterchain.NetworkFilters
	l.addProxyHeaderCheck(&chain)
	chain.Add("set_filter_state", &setstatev3.Config{OnNewConnection: state})
	chain.Add("http_connection_manager", manager)
	return chain.Filters, chain.Err
}

// The label of a connection in plain text, and the beginning of any other.
const (
	PlainLabel = "plain"
	TLSLabel   = "tls"
)

// Label returns what conditions on [routing.Handshake] see of the connections with some handshake, or with nil of those in plain
// text. It is empty where no route needs one. It has what is asked of the client, so that a connection from before a change of
// that gets no further than any other with the wrong handshake.
func (l Spec) Label(h *Handshake) string {
	switch {
	case h != nil && (h.OfHosts || h.ClientAuth.Asks()):
		return TLSLabel + " " + string(h.ClientAuth) + " " + h.Name
	case l.Protocol != fleet.Auto:
		return ""
	case h == nil:
		return PlainLabel
	}
	return TLSLabel
}
