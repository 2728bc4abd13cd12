package traefikimport

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/muster/muster/cmd/muster/internal/traefikimport/static"
	"github.com/muster/muster/internal/lists"
)

// other says what becomes of options that have no key in Muster.
type other struct {
	outcome Outcome
	// options has the starts of their names, separated by spaces. A * stands for any one name, and a|b for either.
	options string
	// value, if set, confines the row to that value.
	value string
	text  string
}

const (
	catalogs    = "providers.consulCatalog|nomad|docker|marathon"
	catalogTLS  = "providers.consulCatalog|nomad.endpoint.tls"
	entryPoints = "entryPoints.*"
	acme        = "certificatesResolvers.*.acme"

	always = "Muster behaves like this with no setting."
)

// others has a row for each option of Traefik 2.11 and 3.7 that [static.Config] lacks. The first row that fits counts.
var others = []other{
	{Needless, entryPoints + ".http.sanitizePath " + entryPoints + ".observability.accessLogs|metrics|tracing " + entryPoints + ".reusePort " +
		"providers.*.allowEmptyServices providers.file.watch", "true", always},
	{Needless, "providers.* hostResolver.cnameFlattening ocsp global.notAppendXForwardedFor " + entryPoints + ".http3|reusePort " +
		entryPoints + ".http.encodeQuerySemicolons " + entryPoints + ".http.encodedCharacters.allowEncodedNullCharacter " +
		entryPoints + ".forwardedHeaders.notAppendXForwardedFor|addXForwardedSchemeHeaders " +
		catalogTLS + ".insecureSkipVerify " + catalogs + ".tls.insecureSkipVerify", "false", always},
	{Needless, "providers.consulCatalog.strictChecks", "warning", always},
	{Needless, "providers.providersThrottleDuration providers.file.watch|debugLogGeneratedTemplate providers.*.allowEmptyServices " +
		catalogs + ".watch|refreshInterval|throttleDuration|cache|stale|requireConsistent|httpClientTimeout|swarmModeRefreshSeconds|trace " +
		catalogs + ".endpoint.endpointWaitTime " + catalogTLS + ".caOptional " + catalogs + ".tls.caOptional " +
		"providers.marathon.tlsHandshakeTimeout|respectReadinessChecks", "",
		"Muster follows each catalog and file as it changes, and answers 503 for a service with no healthy instance."},
	{Needless, "global.checkNewVersion|sendAnonymousUsage pilot experimental.fastProxy|abortOnPluginFailure|otlpLogs|http3 log.noColor " +
		"accessLog.bufferingSize serversTransport.maxIdleConnsPerHost tcpServersTransport.dialKeepAlive|terminationDelay " +
		entryPoints + ".http2.maxDecoderHeaderTableSize|maxEncoderHeaderTableSize", "", "These tune Traefik itself."},
	{Needless, acme + ".certificatesDuration|certificateTimeout|clientTimeout|clientResponseHeaderTimeout " + acme + ".httpChallenge|tlsChallenge.delay", "",
		"Muster renews when the authority says so, or else after two thirds of a certificate's life, and tries again what fails."},

	{Closed, "providers.consul|etcd|redis|zooKeeper|http|rest|plugin|kubernetesCRD", "",
		"Muster does not read this provider, which can hold the default TLS options and the guarded routers of any host. " +
			"Move what it holds into a file for traefik.file."},
	{Lost, "providers.kubernetesIngress|kubernetesIngressNGINX|kubernetesGateway|knative|ecs|swarm|rancher " +
		"experimental.kubernetesGateway|kubernetesIngressNGINX|knative", "", "Muster does not read this orchestrator, so its services get no routes."},
	{Lost, "providers.precedence", "", "Of two routes with the same rule and priority, Muster takes the file's, and else that of the older service."},
	{Lost, "providers.consulCatalog.strictChecks", "", "Instances get traffic while their checks pass or warn."},
	{ToDo, "providers.consulCatalog.endpoint.httpAuth", "", "Give them to muster serve as the variable CONSUL_HTTP_AUTH=USER:PASSWORD."},
	{ToDo, "providers.consulCatalog.endpoint.tls.insecureSkipVerify", "",
		"Muster verifies Consul's certificate. Set consul.ca_file and consul.tls_server_name, or the variable CONSUL_HTTP_SSL_VERIFY=false."},
	{ToDo, "providers.nomad.endpoint.tls.insecureSkipVerify", "",
		"Muster verifies Nomad's certificate. Set nomad.ca_file and nomad.tls_server_name, or the variable NOMAD_SKIP_VERIFY=true."},
	{Lost, catalogs + ".tls.insecureSkipVerify", "", "Muster always verifies this server's certificate. Name its CA in the source's ca_file."},
	{ToDo, "providers.docker.username|password", "", "Add them to docker.address, as in tcp://USER:PASSWORD@HOST:PORT."},
	{Lost, "experimental.plugins|localPlugins", "", "Envoy cannot run Traefik's plugins. A router or a listener whose middlewares use one answers 403."},

	{Lost, entryPoints + ".http3", "", "Muster has no HTTP/3. Clients use HTTP/2 or HTTP/1.1."},
	{Lost, entryPoints + ".http.sanitizePath", "", "A gateway always resolves dot segments and merges slashes."},
	{Lost, entryPoints + ".http.encodeQuerySemicolons", "", "A semicolon in a query is passed on as it came."},
	{Lost, entryPoints + ".http.encodedCharacters.allowEncodedNullCharacter", "", "A gateway always answers 400 to %00 in a path."},
	{Lost, "global.notAppendXForwardedFor " + entryPoints + ".forwardedHeaders.notAppendXForwardedFor|addXForwardedSchemeHeaders|connection", "",
		"A gateway always adds its peer to X-Forwarded-For, sends no X-Scheme, and removes the headers that Connection names."},
	{Lost, entryPoints + ".observability accessLog|metrics|tracing.addInternals", "", "A fleet logs, counts and traces all of its requests alike."},
	{Lost, "hostResolver", "", "Hosts are matched by their names, and not by those of their CNAME records."},
	{Lost, "spiffe serversTransport.spiffe tcpServersTransport.tls.spiffe", "",
		"Muster does not use SPIFFE's Workload API. Services are verified by the transport's CAs, and are shown no certificate."},

	{Lost, "ocsp", "", "Gateways staple no OCSP response."},
	{Lost, "certificatesResolvers.*.tailscale", "", "Muster cannot ask Tailscale. Have `tailscale cert` write to a folder, and name that in the fleet's certificates."},
	{Lost, acme + ".caServerName|caSystemCertPool|disableCommonName|emailAddresses " + acme + ".dnsChallenge.propagation", "",
		"Muster's ACME client has no such setting."},

	{Lost, "api", "", noDashboard},
	{Lost, "ping.terminatingStatusCode", "", "/ping answers 200 until Envoy stops. The /ready of envoy.ready_addr answers 503 while it drains."},
	{Lost, "log", "", "Muster and Envoy write their own logs to standard error."},
	{Lost, "accessLog", "", "The access log has a line for every request, with fixed fields and no other headers, in a file or on Envoy's output."},
	{Lost, "metrics.prometheus", "", "The metrics are Envoy's, with its names, labels and buckets."},
	{Lost, "metrics", "", "A gateway's metrics can only be scraped, in Prometheus's format. Set envoy.metrics_addr."},
	{Lost, "tracing", "", "Spans go only to an OpenTelemetry collector, by gRPC in plain text, and have Envoy's attributes."},
}

func (o other) fits(s static.Setting) bool {
	return slices.ContainsFunc(strings.Fields(o.options), func(option string) bool {
		path := strings.Split(option, ".")
		return s.Within(path...) && (o.value == "" || strings.EqualFold(s.Value, o.value) && len(s.Path) == len(path))
	})
}

// reportOthers reports each setting that has no key in Muster, and closes the listeners that it may guard.
func (im *importer) reportOthers() {
	for _, s := range im.Overruled {
		im.report.add(Needless, s.Key(), "Traefik does not use these either: their section is off, or they are variables beside flags.")
	}
	for _, s := range im.Others {
		switch i := slices.IndexFunc(others, func(o other) bool { return o.fits(s) }); {
		case s.Within("http|tcp|udp|tls"):
			im.reportDynamic(s.Path[0])
		case i < 0:
			im.reportUnknown(s)
		case others[i].outcome == Closed:
			im.closeAll(strings.Join(s.Path[:2], "."), others[i].text)
			im.report.add(Closed, s.Key(), others[i].text)
		default:
			im.report.add(others[i].outcome, s.Key(), others[i].text)
		}
	}
}

// reportDynamic reports a section of dynamic configuration, unless the file provider reads the static file too.
func (im *importer) reportDynamic(name string) {
	if relative, err := filepath.Rel(startAt(im.workingDir, im.dynamicPath()), im.input); im.dynamicPath() != "" && err == nil && filepath.IsLocal(relative) {
		return
	}
	im.report.add(Lost, name, "This is dynamic configuration, which Traefik and Muster read only from the file provider's files.")
}

const unknown = "Neither Traefik 2.11 nor 3.7 has this option. It may be misspelt, or be of another version."

func (im *importer) reportUnknown(s static.Setting) {
	switch {
	case s.Within("entryPoints", "*"):
		im.close(s.Path[1], s.Key(), unknown)
	case s.Within("providers"):
		// It may be meant to confine which services are exposed.
		im.closeAll(s.Key(), unknown)
	default:
		im.report.add(Lost, s.Key(), unknown)
	}
}

// close has an entry point's listener closed because of an option.
func (im *importer) close(entryPoint, option, why string) {
	entryPoint = strings.ToLower(entryPoint)
	im.closed[entryPoint] = lists.AppendNew(im.closed[entryPoint], option)
	im.report.add(Closed, option, why)
}

func (im *importer) closeAll(option, why string) {
	for name := range im.EntryPoints {
		im.close(name, option, why)
	}
}
