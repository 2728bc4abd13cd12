package watch

import (
	"testing"
	"testing/synctest"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/options"
)

// changeBy sets the rules, and returns the one change that this must give.
func (h *harness) changeBy(rules Rules) Change {
	h.t.Helper()
	if err := h.SetRules(rules); err != nil {
		h.t.Fatal(err)
	}
	h.pass(2 * burstWindow)
	if len(h.changes) != 1 {
		h.t.Fatalf("there are %d changes", len(h.changes))
	}
	return <-h.changes
}

func TestAFleetComesInOneChangeWithTheRoutesOfItsDialect(t *testing.T) {
	run(t, 1, func(h *harness) {
		h.publish(registeredAt(1, "urlprefix-api.test/"))
		edge := gatewayNamed("edge")
		edge.Dialects = []string{"fabio"}
		change := h.changeBy(Rules{Gateways: []options.Gateway{edge}})
		routes := 0
		for _, service := range merged.ContentsOf(change).Services {
			routes += len(service.Routes)
		}
		if fleets := merged.ContentsOf(change).Fleets; fleets == nil || len(fleets.Fleets) != 1 || routes == 0 {
			t.Errorf("the change has the fleets %v, and %d routes", fleets, routes)
		}
	})
}

func TestARenewalAssemblesNoService(t *testing.T) {
	run(t, 1, func(h *harness) {
		set, err := options.Fleets([]options.Gateway{gatewayNamed("edge")})
		if err != nil {
			t.Fatal(err)
		}
		serving := func(chain string) Rules {
			secrets := fleet.Secrets{Certificates: []fleet.Certificate{{Name: "api", Chain: fleet.File{Content: chain}}}}
			return Rules{Gateways: []options.Gateway{options.GatewayOf(set.Fleets[0], secrets)}}
		}
		h.publish(registeredAt(1))
		h.changeBy(serving("first"))
		// A service that is assembled again now differs from what was published.
		synctest.Wait()
		clear(h.store.published)
		change := h.changeBy(serving("renewed"))
		if got := merged.ContentsOf(change).Fleets.Secrets["edge"].Certificates[0].Chain.Content; got != "renewed" || len(merged.ContentsOf(change).Services) > 0 {
			t.Errorf("the change has the chain %q, and the services %v", got, merged.ContentsOf(change).Services)
		}
	})
}
