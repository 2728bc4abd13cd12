package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

// movingRoute is a server in which the route to service api can be in the configuration file or in a tag.
type movingRoute struct {
	gateway edge
	backend *rig.Backend
	folder  string
	server  *rig.Server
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
	m := &movingRoute{gateway: newEdge(t), backend: rig.StartBackend(t, "api-1"), folder: t.TempDir()}
	for _, name := range []string{"catalog.yaml", "muster.yaml"} {
		rig.Check(t, os.Symlink(filepath.Join("current", name), filepath.Join(m.folder, name)))
	}
	m.save(t, m.config(routeInFile), tags)
	m.server = rig.Serve(t, "--config", filepath.Join(m.folder, "muster.yaml"))
	m.server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	m.awaitFrom(t, "file")
	return m
}

// save replaces both files at once, by one link through which they are reached.
func (m *movingRoute) save(t *testing.T, config, tags string) {
	t.Helper()
	next, link := t.TempDir(), filepath.Join(m.folder, "current")
	rig.Rewrite(t, filepath.Join(next, "muster.yaml"), config)
	rig.Rewrite(t, filepath.Join(next, "catalog.yaml"), m.catalog(tags))
	rig.Check(t, os.Symlink(next, link+".new"))
	rig.Check(t, os.Rename(link+".new", link))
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
	files := strings.Join(append([]string{"catalog.yaml"}, moreFiles...), ", ")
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
		m.save(t, m.config(traefikOn), routeInLabels)
		m.awaitFrom(t, "")
		m.save(t, m.config(routeInFile), routeInLabels)
		m.awaitFrom(t, "file")
	}
}

func TestARouteMovesBetweenTwoFilesThatAreSavedTogether(t *testing.T) {
	t.Parallel()
	m := startMovingRoute(t, "")
	defer m.gateway.request("api.test", "/").KeepSending(t)()
	m.save(t, m.config(""), routeInTag)
	m.awaitFrom(t, "")
	m.save(t, m.config(routeInFile), "")
	m.awaitFrom(t, "file")
}

func TestARouteStaysInTheFileUntilItsNewSourceIsRead(t *testing.T) {
	t.Parallel()
	m := startMovingRoute(t, "")
	next := rig.WriteFile(t, "next.yaml",
		fmt.Sprintf("services: [{name: api2, tags: [%s], instances: [{address: 127.0.0.1, port: %d}]}]", routeInTag, m.backend.Port))
	defer m.gateway.request("api.test", "/").KeepSending(t)()
	m.save(t, m.config("", next), "")
	m.server.AwaitProblem(t, "configuration", "restart")
	m.server.AwaitSynced(t, 1)
	m.awaitFrom(t, "file")
	m.server.Stop()
	m.server.Start(t)
	m.awaitFrom(t, "")
}
