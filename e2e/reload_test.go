package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

// movingRoute is a server in which the route to service api can be in the configuration file or in a tag.
type movingRoute struct {
	gateway                 edge
	backend                 *rig.Backend
	configPath, catalogPath string
	server                  *rig.Server
}

const (
	routeInFile   = "routes: [{name: api, host: api.test, service: api, response_headers: {set: {X-From: file}}}]"
	traefikOn     = "dialects: [traefik]"
	routeInLabels = `"traefik.enable=true", "traefik.http.routers.api.rule=Host(` + "`api.test`" + `)"`
	routeInTag    = "muster.host=api.test"
)

// startMovingRoute starts with the route in the file.
func startMovingRoute(t *testing.T, tags string) *movingRoute {
	t.Helper()
	m := &movingRoute{gateway: newEdge(t), backend: rig.StartBackend(t, "api-1")}
	m.catalogPath = rig.WriteFile(t, "catalog.yaml", m.catalog(tags))
	m.configPath = rig.WriteFile(t, "muster.yaml", m.config(routeInFile))
	m.server = rig.Serve(t, "--config", m.configPath)
	m.server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	m.awaitFrom(t, "file")
	return m
}

// catalog has 10,000 instances beside that of api, so that the server takes a while to read and to merge it.
func (m *movingRoute) catalog(tags string) string {
	var text strings.Builder
	fmt.Fprintf(&text, "services:\n- {name: api, tags: [%s], instances: [{address: 127.0.0.1, port: %d}]}\n", tags, m.backend.Port)
	for service := range 100 {
		fmt.Fprintf(&text, "- name: s%d\n  instances:\n", service)
		for instance := range 100 {
			fmt.Fprintf(&text, "  - {address: 127.1.%d.%d, port: 1}\n", service, 1+instance)
		}
	}
	return text.String()
}

func (m *movingRoute) config(fleetKey string, moreFiles ...string) string {
	files := strings.Join(append([]string{m.catalogPath}, moreFiles...), ", ")
	return fmt.Sprintf("files: [%s]\ngateways:\n- name: edge\n  default: true\n  listeners: [{name: web, address: %q}]\n  %s\n", files, m.gateway, fleetKey)
}

// awaitFrom waits for an answer by the file's route, or with "" by a tag's.
func (m *movingRoute) awaitFrom(t *testing.T, want string) {
	t.Helper()
	rig.Await(t, fmt.Sprintf("an answer with X-From %q", want), func() error {
		response, err := m.gateway.request("api.test", "/").Try()
		if got := response.Header.Get("X-From"); err == nil && (response.Status != http.StatusOK || got != want) {
			return fmt.Errorf("it has status %d and X-From %q", response.Status, got)
		}
		return err
	})
}

func TestARouteMovesBetweenTheFileAndADialectInOneReload(t *testing.T) {
	t.Parallel()
	m := startMovingRoute(t, routeInLabels)
	defer m.gateway.request("api.test", "/").KeepSending(t)()
	for range 2 {
		rig.Rewrite(t, m.configPath, m.config(traefikOn))
		m.awaitFrom(t, "")
		rig.Rewrite(t, m.configPath, m.config(routeInFile))
		m.awaitFrom(t, "file")
	}
}

func TestARouteMovesBetweenTwoFilesThatAreSavedTogether(t *testing.T) {
	t.Parallel()
	m := startMovingRoute(t, "")
	tagged, untagged := m.catalog(routeInTag), m.catalog("")
	defer m.gateway.request("api.test", "/").KeepSending(t)()
	// Each time, the file that loses the route is saved first.
	rig.Rewrite(t, m.configPath, m.config(""))
	rig.Rewrite(t, m.catalogPath, tagged)
	m.awaitFrom(t, "")
	rig.Rewrite(t, m.catalogPath, untagged)
	rig.Rewrite(t, m.configPath, m.config(routeInFile))
	m.awaitFrom(t, "file")
}

func TestARouteStaysInTheFileUntilItsNewSourceIsRead(t *testing.T) {
	t.Parallel()
	m := startMovingRoute(t, "")
	next := rig.WriteFile(t, "next.yaml",
		fmt.Sprintf("services: [{name: api2, tags: [%s], instances: [{address: 127.0.0.1, port: %d}]}]", routeInTag, m.backend.Port))
	defer m.gateway.request("api.test", "/").KeepSending(t)()
	rig.Rewrite(t, m.configPath, m.config("", next))
	m.server.AwaitProblem(t, "configuration", "restart")
	m.server.AwaitSynced(t, 1)
	m.awaitFrom(t, "file")
	m.server.Stop()
	m.server.Start(t)
	m.awaitFrom(t, "")
}
