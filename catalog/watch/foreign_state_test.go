package watch

import (
	"testing"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
)

type locatedSource struct {
	catalog.Source
	location catalog.Location
}

func (s locatedSource) Location() catalog.Location { return s.location }

// restartAt restarts the watcher with its first source at another location.
func (h *harness) restartAt(scope string, addresses ...string) {
	h.t.Helper()
	h.stop()
	h.pass(time.Second)
	options := h.options
	options.Sources = append([]catalog.Source{locatedSource{options.Sources[0], catalog.Location{Addresses: addresses, Scope: scope}}}, options.Sources[1:]...)
	h.start(options)
}

func TestSavedStateIsServedOnlyForItsOwnCatalog(t *testing.T) {
	for name, test := range map[string]struct {
		saved, next []string
		scope       string
		served      bool
	}{
		"a server in common":        {saved: []string{"a:1", "b:1"}, next: []string{"c:1", "b:1"}, served: true},
		"saved without a location":  {next: []string{"a:1"}, served: true},
		"no server in common":       {saved: []string{"a:1", "b:1"}, next: []string{"a:2"}},
		"another part of a catalog": {saved: []string{"a:1"}, next: []string{"a:1"}, scope: "datacenter dc2"},
	} {
		t.Run(name, func(t *testing.T) {
			runWith(t, Options{StateDir: t.TempDir()}, 1, func(h *harness) {
				h.restartAt("", test.saved...)
				h.publish(complete("a=10.0.0.1"))
				h.restartAt(test.scope, test.next...)
				if test.served {
					h.expect(time.Minute, "a=10.0.0.1")
					return
				}
				h.expect(time.Hour)
				h.expectProblems("its saved state is not used, as that is from a:1")
				h.sinks[0].Update(complete("b=10.0.0.2"))
				h.expect(time.Second, "b=10.0.0.2")
				h.expectProblems()
			})
		})
	}
}

func inDatacenters(update catalog.Update, names ...string) catalog.Update {
	for _, name := range names {
		update.Nodes = append(update.Nodes, catalog.Node{Name: name, Datacenter: name})
	}
	return update
}

func TestNothingOfAnotherCatalogIsHeld(t *testing.T) {
	for name, test := range map[string]struct {
		address     string
		datacenters []string
		held        bool
	}{
		"the same":           {"a:1", []string{"new", "staging"}, true},
		"no node":            {"a:1", nil, true},
		"another address":    {"b:1", []string{"staging"}, false},
		"another datacenter": {"a:1", []string{"production"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			runWith(t, Options{StateDir: t.TempDir()}, 1, func(h *harness) {
				h.restartAt("", "a:1")
				h.meshSink(0).UpdateAccess(&mesh.Access{Known: true, Intentions: map[string][]mesh.Intention{"a": {{Source: "b"}}}})
				h.publish(inDatacenters(complete(fleetOf(0, 4, 4, 4)), "staging"))
				h.restartAt("", test.address)
				h.meshSink(0).UpdateAccess(&mesh.Access{Known: true, Suspect: "its trust domain has changed"})
				h.sinks[0].Update(inDatacenters(complete("other=10.9.0.1"), test.datacenters...))
				if held := h.Sources()[0].Held; (held > 0) != test.held {
					t.Errorf("%d removals are held", held)
				}
			})
		})
	}
}

func TestAServiceInheritsNothingFromItsNamesakeInAnotherCatalog(t *testing.T) {
	for _, test := range []struct {
		address, datacenter string
		outage              time.Duration
	}{{"b:1", "staging", 0}, {"a:1", "production", 0}, {"a:1", "production", time.Minute}} {
		runWith(t, Options{StateDir: t.TempDir()}, 1, func(h *harness) {
			h.restartAt("", "a:1")
			h.meshSink(0).UpdateAccess(&mesh.Access{Trust: mesh.Trust{Domain: "c.consul"}})
			h.publish(inDatacenters(withProxy(), "staging"))
			h.restartAt("", test.address)
			h.pass(test.outage)
			h.meshSink(0).UpdateAccess(&mesh.Access{Trust: mesh.Trust{Domain: "d.consul"}})
			h.sinks[0].Update(inDatacenters(registeredAt(9), test.datacenter))
			h.pass(time.Second)
			var a *merged.Service
			for len(h.changes) > 0 {
				if service, changed := merged.ContentsOf(<-h.changes).Services[catalog.ParseServiceName("a", "")]; changed {
					a = service
				}
			}
			if a == nil || a.Meshed || a.Seniority.Sequence != 9 {
				t.Errorf("%+v: it is %+v", test, a)
			}
		})
	}
}
