package traefikimport

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/muster/muster/cmd/muster/internal/acme/dns01"
	"github.com/muster/muster/cmd/muster/internal/traefikimport/static"
)

// addDefaultResolver has a listener order certificates for the hosts of its routers. If its entry point lists domains, the
// resolver orders those instead.
func (im *importer) addDefaultResolver(listener section, e entryPoint) {
	tls := e.HTTP.TLS
	switch resolver := im.CertificatesResolvers[tls.CertResolver]; {
	case tls.CertResolver == "" && len(tls.Domains) > 0:
		im.report.add(Needless, e.option("http.tls.domains"), "Traefik does not use them either, as there is no certResolver.")
	case tls.CertResolver == "":
	case resolver == nil || resolver.ACME == nil:
		im.report.add(Lost, e.option("http.tls.certResolver"), "It names no resolver that uses ACME.")
	case len(tls.Domains) == 0:
		listener.text("acme", tls.CertResolver, "http.tls.certResolver")
	}
}

func (im *importer) addResolvers() {
	for _, name := range slices.Sorted(maps.Keys(im.CertificatesResolvers)) {
		if given := im.CertificatesResolvers[name].ACME; given != nil {
			im.addResolver(name, given)
		}
	}
}

func (im *importer) addResolver(name string, given *static.ACME) {
	option := "certificatesResolvers." + name + ".acme"
	resolver := im.fleet.addNamed("acme", name, printable(option))
	resolver.text("directory", im.withoutPassword(option+".caServer", given.CAServer), "caServer")
	resolver.text("email", given.Email, "")
	if len(given.CACertificates) > 0 {
		resolver.text("ca_file", im.path(option+".caCertificates", given.CACertificates[0]), "caCertificates")
	}
	if len(given.CACertificates) > 1 {
		im.report.add(Lost, option+".caCertificates", "Only the first file is used. Join them into one, for ca_file.")
	}
	resolver.text("take_over", im.path(option+".storage", given.Storage), "storage: its account and certificates are used, and it is only read")
	resolver.list("domains", []string{"*"}, "as in Traefik, a tag may have any name ordered; list your own domains to narrow that")
	resolver.number("orders_per_day", 300, "")
	resolver.text("key_type", strings.ToLower(given.KeyType), "keyType")
	resolver.text("profile", given.Profile, "")
	resolver.text("preferred_chain", given.PreferredChain, "")
	if eab := given.EAB; eab != nil {
		binding := resolver.section("eab", "")
		binding.text("key_id", eab.Kid, "eab.kid")
		binding.text("hmac_file", im.secret(option+".eab.hmacEncoded", url.PathEscape(name)+".hmac", eab.HmacEncoded, ""), "eab.hmacEncoded")
	}
	if given.DNSChallenge != nil {
		im.addDNSChallenge(resolver, option, given)
	} else {
		im.addHTTPChallenge(resolver, option, given)
	}
	for _, e := range im.listeners {
		if tls := e.HTTP.TLS; tls != nil && tls.CertResolver == name {
			for _, domain := range tls.Domains {
				resolver.add("certificates", newSection(), "").list("names", nonEmpty(append([]string{domain.Main}, domain.SANs...)...), printable(e.option("http.tls.domains")))
			}
		}
	}
}

func (im *importer) addDNSChallenge(resolver section, option string, given *static.ACME) {
	challenge, dns := given.DNSChallenge, resolver.section("dns", "dnsChallenge")
	dns.text("provider", challenge.Provider, "")
	dns.list("resolvers", challenge.Resolvers, "")
	dns.duration("delay", cmp.Or(challenge.DelayBeforeCheck, challenge.Propagation.DelayBeforeChecks), "delayBeforeChecks")
	dns.flag("skip_check", challenge.DisablePropagationCheck || challenge.Propagation.DisableChecks, "disableChecks")
	if slices.Contains(dns01.Providers(), challenge.Provider) {
		im.report.add(ToDo, option+".dnsChallenge.provider", "Give muster serve the variables with which Traefik reached this provider.")
	} else {
		im.report.add(Lost, option+".dnsChallenge.provider", "Muster has only "+strings.Join(dns01.Providers(), ", ")+
			". The certificates that it takes over are served, but cannot be renewed until you use one of those.")
	}
	if given.HTTPChallenge != nil || given.TLSChallenge != nil {
		im.report.add(Lost, option+".httpChallenge and tlsChallenge", "A resolver with a DNS challenge uses no other.")
	}
}

// addHTTPChallenge writes HTTP-01, which also stands in for TLS-ALPN-01.
func (im *importer) addHTTPChallenge(resolver section, option string, given *static.ACME) {
	http := resolver.section("http", "")
	if challenge := given.HTTPChallenge; challenge != nil && im.EntryPoints[challenge.EntryPoint] != nil {
		http.list("listeners", []string{challenge.EntryPoint}, "httpChallenge.entryPoint")
	} else if challenge != nil {
		im.report.add(Lost, option+".httpChallenge.entryPoint", "It names no entry point, so challenges are answered on all of them.")
	}
	http.flag("own_hosts_only", slices.ContainsFunc(im.listeners, func(e entryPoint) bool { return e.AllowACMEByPass }), "allowACMEByPass")
	switch {
	case given.TLSChallenge == nil:
	case given.HTTPChallenge != nil:
		im.report.add(Needless, option+".tlsChallenge", "Muster uses the HTTP challenge alone.")
	default:
		im.report.add(ToDo, option+".tlsChallenge", "Muster uses the HTTP challenge in its place, so the authority must reach a listener by port 80.")
		im.openPort80()
	}
}

// openPort80 adds a listener for challenges alone to a site that has port 443 and lacks port 80. Where Traefik has other
// ports, something forwards to them, and only the operator knows where port 80 would lead.
func (im *importer) openPort80() {
	onPort := func(port uint16) int {
		return slices.IndexFunc(im.listeners, func(e entryPoint) bool { return e.port == port && !e.udp })
	}
	if onPort(443) >= 0 && onPort(80) < 0 {
		e := entryPoint{EntryPoint: &static.EntryPoint{}, name: "acme-challenges", ip: im.listeners[onPort(443)].ip, port: 80}
		im.listeners = append(im.listeners, e)
		im.addAddress(e).text("routes", "none", "it answers only ACME's HTTP challenges")
	}
}
