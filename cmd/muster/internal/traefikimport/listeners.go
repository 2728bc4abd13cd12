package traefikimport

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/traefik/paerser/types"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/traefikimport/static"
	"github.com/muster/muster/internal/lists"
)

// entryPoint is one of Traefik's, with its name and what its address says.
type entryPoint struct {
	*static.EntryPoint
	name string
	// ip is not valid for every address of the host.
	ip   netip.Addr
	port uint16
	udp  bool
}

// option returns the full name of one of the entry point's options.
func (e entryPoint) option(name string) string { return "entryPoints." + e.name + "." + name }

// readEntryPoint reads an address, which is [HOST]:PORT with /tcp or /udp after it, or neither.
func readEntryPoint(name string, given *static.EntryPoint) (entryPoint, error) {
	e := entryPoint{EntryPoint: given, name: name}
	address, protocol, _ := strings.Cut(strings.ToLower(given.Address), "/")
	host, port, _ := net.SplitHostPort(address)
	number, _ := strconv.ParseUint(port, 10, 32)
	ip, err := netip.ParseAddr(cmp.Or(strings.Replace(host, "localhost", "127.0.0.1", 1), "::"))
	if err != nil || number == 0 || number > math.MaxUint16 || !slices.Contains([]string{"", "tcp", "udp"}, protocol) {
		return e, fmt.Errorf("%s: want :PORT or IP:PORT, with /udp after it for UDP, got %.80q", e.option("address"), given.Address)
	}
	// Go listens on both families for 0.0.0.0 too.
	if !ip.IsUnspecified() {
		e.ip = ip
	}
	e.port, e.udp = uint16(number), protocol == "udp"
	return e, nil
}

// addListeners writes a listener for each entry point, in the order of their ports.
func (im *importer) addListeners() error {
	for _, name := range slices.Sorted(maps.Keys(im.EntryPoints)) {
		e, err := readEntryPoint(name, im.EntryPoints[name])
		if err != nil {
			return err
		}
		im.listeners = append(im.listeners, e)
	}
	slices.SortStableFunc(im.listeners, func(a, b entryPoint) int { return cmp.Compare(a.port, b.port) })
	for _, e := range im.listeners {
		im.addListener(e)
	}
	im.addDrainTime()
	return nil
}

// addAddress adds a listener with only its name and its address.
func (im *importer) addAddress(e entryPoint) section {
	listener := im.fleet.addNamed("listeners", e.name, "")
	if e.ip.IsValid() {
		listener.text("address", netip.AddrPortFrom(e.ip, e.port).String(), "")
	} else {
		listener.text("address", fmt.Sprint(":", e.port), "")
		listener.flag("dual_stack", true, "IPv6 too, as in Traefik")
	}
	return listener
}

func (im *importer) addListener(e entryPoint) {
	listener := im.addAddress(e)
	if e.udp {
		listener.text("protocol", "udp", "")
		listener.duration("idle_timeout", cmp.Or(e.UDP.Timeout, types.Duration(3*time.Second)), "udp.timeout")
	} else {
		listener.text("protocol", "auto", "HTTP, HTTPS and TCP, as its routers ask")
		im.addHTTP(listener, e)
	}
	if options := im.closed[strings.ToLower(e.name)]; len(options) > 0 {
		listener.text("closed", printable("not carried over from Traefik: "+strings.Join(options, ", ")), "remove this once you have decided; see the top")
	}
}

// addHTTP writes the keys of a listener that is not for UDP.
func (im *importer) addHTTP(listener section, e entryPoint) {
	hasDefaults := slices.ContainsFunc(im.listeners, func(other entryPoint) bool { return other.AsDefault })
	if e.name == static.InternalEntryPoint || hasDefaults && !e.AsDefault {
		listener.text("routes", "named", "not a default entry point, so it takes only the routers that name it")
	}
	im.addRedirect(listener, e)
	im.addMiddlewares(listener, e)
	if tls := e.HTTP.TLS; tls != nil {
		own := listener.section("traefik", "")
		own.flag("tls", true, "http.tls: for the routers that have no tls section")
		own.text("tls_options", tls.Options, "http.tls.options")
		im.addDefaultResolver(listener, e)
	}
	listener.list("trusted_proxies", trusted(e.ForwardedHeaders), "forwardedHeaders")
	if e.ProxyProtocol != nil {
		// With no trusted peer, Traefik still reads a header, and uses none.
		listener.list("proxy_protocol_from", orElse(trusted(*e.ProxyProtocol), "0.0.0.0/32"), "proxyProtocol")
	}
	timeouts := e.Transport.RespondingTimeouts
	listener.timeout("read_timeout", timeouts.ReadTimeout, "transport.respondingTimeouts.readTimeout")
	listener.timeout("write_timeout", timeouts.WriteTimeout, "transport.respondingTimeouts.writeTimeout")
	listener.timeout("idle_timeout", timeouts.IdleTimeout, "transport.respondingTimeouts.idleTimeout")
	im.addLimits(listener, e)
	im.addInternalRoutes(e)
	if e.UDP.Timeout != 0 {
		im.report.add(Needless, e.option("udp.timeout"), "Traefik does not use it either, as the address does not end in /udp.")
	}
}

// addMiddlewares writes an entry point's middlewares, and closes it if one is of a provider that Muster does not read.
func (im *importer) addMiddlewares(listener section, e entryPoint) {
	var names, definers []string
	for _, name := range e.HTTP.Middlewares {
		// Traefik looks for a bare name in the provider of each router. To Muster, all catalogs are one provider.
		switch bare := !strings.Contains(name, "@"); {
		case bare && im.dynamicPath() == "":
			name += "@" + im.firstCatalog()
		case bare:
			im.report.add(ToDo, e.option("http.middlewares"), "A name with no @PROVIDER is taken for the file provider's. Add its provider if that is another.")
		}
		if new(config.MiddlewareName).UnmarshalText([]byte(name)) != nil {
			im.close(e.name, e.option("http.middlewares"), fmt.Sprintf("Muster does not read the provider of %s. Define the middleware in the file provider, and list it.", name))
			continue
		}
		names = append(names, name)
		if _, namespace, found := strings.Cut(name, "@nomad-"); found {
			definers = lists.AppendNew(definers, namespace+"/*")
		} else if strings.Contains(name, "@") && !strings.HasSuffix(name, "@file") {
			definers = lists.AppendNew(definers, catalog.DefaultNamespace+"/*")
		}
	}
	listener.list("middlewares", names, "http.middlewares")
	listener.list("middlewares_from", definers, "the services whose tags may define them")
}

func orElse(values []string, fallback string) []string {
	if len(values) == 0 {
		return []string{fallback}
	}
	return values
}

func trusted(t static.Trust) []string {
	if t.Insecure {
		return []string{"0.0.0.0/0", "::/0"}
	}
	return t.TrustedIPs
}

func (im *importer) addRedirect(listener section, e entryPoint) {
	given := e.HTTP.Redirections.EntryPoint
	if given == nil {
		return
	}
	if !strings.HasPrefix(given.To, ":") && im.EntryPoints[given.To] == nil {
		// Traefik logs this and serves the entry point's routers in plain text, which its operator did not mean.
		im.close(e.name, e.option("http.redirections.entryPoint.to"), "It names no entry point and no :PORT, so the redirect leads nowhere.")
		return
	}
	redirect := listener.section("redirect", "http.redirections.entryPoint")
	redirect.text("to", given.To, "")
	redirect.text("scheme", given.Scheme, "")
	redirect.literal("permanent", strconv.FormatBool(given.Permanent), "")
	switch {
	case given.Priority != nil:
		// As for any router, 0 stands for the length of its rule.
		priority := min(max(cmp.Or(*given.Priority, len("HostRegexp(`^.+$`)")), math.MinInt32), math.MaxInt32)
		redirect.literal("priority", strconv.Itoa(priority), "routers with a higher one are served")
	case im.Ping.RoutedOn(e.name) || im.Metrics.Prometheus.RoutedOn(e.name):
		redirect.number("priority", math.MaxInt32, "after the routes of this file, and before all routers")
	}
}

// addLimits writes which requests an entry point refuses, and the limits on its connections.
func (im *importer) addLimits(listener section, e entryPoint) {
	patch := newSection()
	common := patch.section("common_http_protocol_options", "")
	common.number("max_requests_per_connection", e.Transport.KeepAliveMaxRequests, "transport.keepAliveMaxRequests")
	if age := time.Duration(e.Transport.KeepAliveMaxTime); age > 0 {
		common.text("max_connection_duration", strconv.FormatFloat(age.Seconds(), 'f', -1, 64)+"s", "transport.keepAliveMaxTime")
	}
	switch strategy := e.HTTP.UnderscoreHeadersStrategy; strategy {
	case "", "keep":
	case "reject":
		listener.list("strict", []string{"underscores"}, "http.underscoreHeadersStrategy")
	case "delete":
		common.text("headers_with_underscores_action", "DROP_HEADER", "http.underscoreHeadersStrategy")
	default:
		im.close(e.name, e.option("http.underscoreHeadersStrategy"), "Its value is none of keep, delete and reject.")
	}
	// Envoy takes at most 8 MiB.
	patch.number("max_request_headers_kb", min((e.HTTP.MaxHeaderBytes+1023)/1024, 8192), "http.maxHeaderBytes")
	patch.section("http2_protocol_options", "").number("max_concurrent_streams", e.HTTP2.MaxConcurrentStreams, "http2.maxConcurrentStreams")
	dropEmptySections(patch.node)
	if len(patch.node.Content) > 0 {
		item := im.fleet.add("patches", newSection(), "")
		item.text("http", e.name, "")
		item.set("merge", patch.node, "")
	}
}

// addDrainTime gives a stopping gateway the longest time that any entry point had.
func (im *importer) addDrainTime() {
	var longest *types.Duration
	for _, e := range im.listeners {
		if life := e.Transport.LifeCycle; life.RequestAcceptGraceTimeout != nil || life.GraceTimeOut != nil {
			total := *cmp.Or(life.RequestAcceptGraceTimeout, new(types.Duration)) + *cmp.Or(life.GraceTimeOut, new(types.Duration(10*time.Second)))
			longest = new(max(total, *cmp.Or(longest, &total)))
		}
	}
	im.envoy().timeout("drain_time", longest, "transport.lifeCycle")
}
