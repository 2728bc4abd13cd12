package traefik

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

// defaultTransport is Traefik's name for the transport of its static configuration.
const defaultTransport = "default@internal"

const transportFix = "define it under serversTransports in the files of traefik.file, and name it as NAME@file"

// transport returns the settings that a service's serverstransport names.
func (s section) transport(o *option) fleet.TraefikTransport {
	name, provider := s.split(cmp.Or(o.text(), defaultTransport))
	key := name
	if provider != fileProvider {
		key = name + "@" + provider
	}
	transport, defined := s.in.definitions.Transports[s.nameOf(key).Name]
	if !defined {
		transport = s.in.definitions.Transports[s.nameOf(defaultTransport).Name]
	}
	switch {
	case slices.Contains(s.in.options.InsecureTransports, name):
		transport.TLS.SkipVerify = true
	case !defined && name != "default":
		o.warn(fmt.Errorf("transport %.80q is not defined, so the default settings are used", o.value), transportFix)
	}
	if transport.FailedKey != "" {
		o.fail(fmt.Errorf("its transport has the key %.200q, which cannot be honoured", transport.FailedKey), "correct that; until then the service gets no traffic")
	}
	return transport
}

// withTransport returns how a pool is spoken to over a transport.
func withTransport(u routing.Upstream, transport fleet.TraefikTransport) routing.Upstream {
	u.ConnectTimeout, u.IdleTimeout = transport.ConnectTimeout, transport.IdleTimeout
	u.ProxyProtocol = cmp.Or(u.ProxyProtocol, transport.ProxyProtocol)
	if u.TLS.Enabled {
		transport.TLS.Enabled, transport.TLS.ServerName = true, cmp.Or(transport.TLS.ServerName, u.TLS.ServerName)
		transport.TLS.OffersHTTP2 = u.TLS.OffersHTTP2 && !transport.DisableHTTP2
		u.TLS = transport.TLS
	}
	return u
}

// transportSteps returns those that a transport adds to its services' routes.
func transportSteps(transport fleet.TraefikTransport) []routing.Step {
	if transport.ResponseHeaderTimeout == 0 {
		return nil
	}
	return []routing.Step{routing.Timeout{Headers: transport.ResponseHeaderTimeout}}
}

// addDefaultTransports adds those of the fleet's settings. Named has the content of their authorities.
func (in *instance) addDefaultTransports(named map[string]fleet.File) {
	add := func(name, key string, given fleet.DefaultTransport) {
		transport := fleet.TraefikTransport{
			ConnectTimeout: given.DialTimeout, IdleTimeout: given.IdleTimeout, ResponseHeaderTimeout: given.ResponseHeaderTimeout,
			TLS: routing.UpstreamTLS{SkipVerify: given.InsecureSkipVerify},
		}
		files := lists.Map(given.RootCAs, func(value string) fleet.File { return named[strings.TrimSpace(value)] })
		if slices.Contains(files, fleet.File{}) {
			transport.FailedKey = key + ".root_cas"
		} else {
			transport.TLS.CA = in.addSecret(key+".root_cas", fleet.Certificate{Chain: joinBundles(files)})
		}
		in.definitions.Transports[name] = transport
	}
	add(defaultTransport, "traefik.default_transport", in.options.DefaultTransport)
	add("tcp."+defaultTransport, "traefik.default_tcp_transport", fleet.DefaultTransport{DefaultTCPTransport: in.options.DefaultTCPTransport})
}

// addTransport adds one that a file defines.
func (in *instance) addTransport(o *option, s section) {
	var transport fleet.TraefikTransport
	tls := o
	if s.name == "http" {
		timeouts := o.at("forwardingtimeouts")
		transport.ConnectTimeout, transport.IdleTimeout = timeouts.at("dialtimeout").duration(), timeouts.at("idleconntimeout").duration()
		transport.ResponseHeaderTimeout = timeouts.at("responseheadertimeout").duration()
		transport.DisableHTTP2 = o.at("disablehttp2").flag(false)
		// Envoy keeps every idle connection until its timeout, and finds dead ones by TCP keepalive.
		o.accept("maxidleconnsperhost")
		timeouts.accept("readidletimeout", "pingtimeout")
	} else {
		tls, transport.ConnectTimeout = o.at("tls"), o.at("dialtimeout").duration()
		transport.ProxyProtocol = proxyProtocol(o.at("proxyprotocol"))
		o.accept("dialkeepalive")
		o.at("terminationdelay").ignore(noTerminationDelay, "remove the tag")
	}
	transport.TLS = in.readClientTLS(tls)
	o.finish()
	if err := cmp.Or(withTransport(routing.Upstream{TLS: routing.UpstreamTLS{Enabled: true}}, transport).Validate(),
		routing.ValidateDurations(transport.ResponseHeaderTimeout)); err != nil {
		o.fail(err, "correct the transport")
	}
	transport.FailedKey = o.failedKey()
	in.definitions.Transports[s.nameOf(o.name).Name] = transport
}

// readClientTLS reads a transport's settings for TLS.
func (in *instance) readClientTLS(o *option) routing.UpstreamTLS {
	settings := fleet.TLSSettings{
		MinVersion: word[fleet.TLSVersion](o.at("minversion")), MaxVersion: word[fleet.TLSVersion](o.at("maxversion")),
		CipherSuites: words[fleet.CipherSuite](o.at("ciphersuites")),
	}
	if err := settings.Complete(false); err != nil {
		o.fail(err, untilThenNoRoutes)
	}
	tls := routing.UpstreamTLS{
		ServerName: o.at("servername").text(), PeerURI: o.at("peercerturi").text(),
		MinVersion: uint16(settings.MinVersion), MaxVersion: uint16(settings.MaxVersion), CipherSuites: strings.Join(settings.EnvoyCipherSuites(), ":"),
	}
	// Given a URI, Traefik verifies the chain all the same, and skips only the host's name.
	tls.SkipVerify = o.at("insecureskipverify").flag(false) && tls.PeerURI == ""
	o.at("spiffe").reject("a gateway has no identity from the SPIFFE Workload API", "give rootCAs, certificates and peerCertURI")
	pairs := o.items("certificates")
	if len(pairs) == 0 {
		in.clientTLS(&tls, o.at("rootcas"), nil, nil)
		return tls
	}
	in.clientTLS(&tls, o.at("rootcas"), pairs[0].at("certfile"), pairs[0].at("keyfile"))
	for _, further := range pairs[1:] {
		further.ignore("Envoy presents one certificate, which is the first", "give each a transport of its own")
	}
	return tls
}

// clientTLS gives TLS settings the authorities and the client's certificate that some options name. Only a file's can name
// any, so a tag's fail. The last two may be nil.
func (in *instance) clientTLS(tls *routing.UpstreamTLS, authorities, cert, key *option) {
	tls.CA = in.addSecret(authorities.key, fleet.Certificate{Chain: bundle(authorities)})
	if cert == nil || !cert.given && !key.given {
		return
	}
	chains, hasChain := cert.files()
	keys, hasKey := key.files()
	if !hasChain || !hasKey {
		return
	}
	if len(chains) != 1 || len(keys) != 1 {
		cert.fail(errors.New("it needs one certificate and one key"), "name both")
		return
	}
	pair, err := fleet.ParsePair(chains[0], keys[0])
	if err != nil {
		cert.fail(err, "correct the files")
		return
	}
	tls.Certificate = in.addSecret(cert.key, pair)
}

// addSecret adds a secret under a name that a renewal keeps, and returns that name. It returns "" for an empty one.
func (in *instance) addSecret(name string, secret fleet.Certificate) string {
	if secret.Chain.Content == "" {
		return ""
	}
	in.file.secrets[name] = secret
	return name
}

// bundle returns the authorities in all the files that an option names.
func bundle(o *option) fleet.File {
	files, _ := o.files()
	return joinBundles(files)
}

// joinBundles returns the certificates of some files, which have been checked as they were read, and none of their keys.
func joinBundles(files []fleet.File) (joined fleet.File) {
	for _, file := range files {
		parsed, _ := fleet.ParseBundle(file, fleet.File{})
		joined.Content += parsed.Chain.Content
	}
	return joined
}
