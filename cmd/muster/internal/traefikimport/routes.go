package traefikimport

import (
	"net/http"
	"slices"
	"strings"
)

// metricsAddress is where Envoy offers its metrics to the route that stands for Traefik's /metrics.
const metricsAddress = "127.0.0.1:18002"

// addInternalRoutes writes a route for each answer that an entry point gives by itself.
func (im *importer) addInternalRoutes(e entryPoint) {
	if escapes := e.refusedEscapes(); len(escapes) > 0 {
		im.addRoute(e, "escapes", "(?i)%("+strings.Join(escapes, "|")+")", 2, "http.encodedCharacters").
			section("respond", "").number("status", http.StatusBadRequest, "")
	}
	if im.Ping.RoutedOn(e.name) {
		answer := im.addRoute(e, "ping", "^/ping", 1, "ping").section("respond", "")
		answer.number("status", http.StatusOK, "")
		answer.text("body", "OK", "")
	}
	if im.Metrics.Prometheus.RoutedOn(e.name) {
		route := im.addRoute(e, "metrics", "^/metrics", 1, "metrics.prometheus")
		route.list("url", []string{"http://" + metricsAddress}, "")
		im.envoy().text("metrics_addr", metricsAddress, "for the route to /metrics")
		im.report.add(ToDo, "metrics.prometheus", "/metrics has Envoy's metrics, so dashboards and alerts need their names in place of Traefik's.")
	}
}

// addRoute adds a route of one listener, which a positive priority puts ahead of all routers.
func (im *importer) addRoute(e entryPoint, purpose, path string, priority int, option string) section {
	route := im.fleet.addNamed("routes", e.name+"-"+purpose, option)
	route.list("listener", []string{e.name}, "")
	route.text("path_regex", path, "")
	route.number("priority", priority, "")
	route.flag("tls_only", e.HTTP.TLS != nil, "")
	return route
}

// refusedEscapes returns the hexadecimal codes of the characters that a path may not have in escaped form.
func (e entryPoint) refusedEscapes() (codes []string) {
	c := e.HTTP.EncodedCharacters
	for code, allowed := range map[string]*bool{
		"2f": c.AllowEncodedSlash, "5c": c.AllowEncodedBackSlash, "3b": c.AllowEncodedSemicolon,
		"25": c.AllowEncodedPercent, "3f": c.AllowEncodedQuestionMark, "23": c.AllowEncodedHash,
	} {
		if allowed != nil && !*allowed {
			codes = append(codes, code)
		}
	}
	slices.Sort(codes)
	return codes
}

// reportInternals reports those of Traefik's own pages that get no route.
func (im *importer) reportInternals() {
	if im.API != nil {
		im.report.add(Lost, "api", noDashboard)
	}
	if im.API != nil && im.API.Insecure {
		im.report.add(Lost, "api.insecure", noDashboard)
	}
	switch ping := im.Ping; {
	case ping == nil:
	case ping.ManualRouting:
		im.report.add(Needless, "ping.manualRouting", "A router to ping@internal answers 200 with no setting.")
	case im.EntryPoints[ping.EntryPoint] == nil:
		im.report.add(Lost, "ping.entryPoint", noEntryPoint)
	}
	switch metrics := im.Metrics.Prometheus; {
	case metrics == nil:
	case metrics.ManualRouting:
		im.report.add(Lost, "metrics.prometheus.manualRouting", "A router to prometheus@internal answers 404. Set envoy.metrics_addr, and scrape that.")
	case im.EntryPoints[metrics.EntryPoint] == nil:
		im.report.add(Lost, "metrics.prometheus.entryPoint", noEntryPoint)
	}
}

const (
	noDashboard  = "Muster has a page and an API of its own on its admin address, 127.0.0.1:18001. A router to api@internal answers 404."
	noEntryPoint = "It names an entry point that does not exist."
)
