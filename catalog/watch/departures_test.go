package watch

import (
	"reflect"
	"testing"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
)

// publish returns what one update makes of service a.
func (h *harness) publish(update catalog.Update) (service *merged.Service, changed bool) {
	h.sinks[0].Update(update)
	h.pass(time.Second)
	service, changed = merged.ContentsOf(<-h.changes).Services[catalog.ParseServiceName("a", "")]
	return service, changed
}

func registeredAt(sequence uint64, tags ...string) catalog.Update {
	update := complete("a=10.0.0.1")
	instance := &update.Services[0].Instances[0]
	instance.Sequence, instance.Tags = sequence, tags
	instance.Address.Port += uint16(sequence)
	return update
}

func TestServiceKeepsItsSeniorityWhileItExists(t *testing.T) {
	run(t, 1, func(h *harness) {
		h.publish(registeredAt(5, "muster.protocol=http"))
		if replaced, _ := h.publish(registeredAt(9, "muster.protocol=http")); replaced.Seniority.Sequence != 5 {
			t.Errorf("with its instance replaced, its seniority is %v", replaced.Seniority)
		}
		h.publish(complete(""))
		if returned, _ := h.publish(registeredAt(12)); returned.Seniority.Sequence != 12 {
			t.Errorf("after an absence, its seniority is %v", returned.Seniority)
		}
	})
}

func TestDepartedServiceKeepsItsProtocolForAWhile(t *testing.T) {
	run(t, 1, func(h *harness) {
		h.publish(registeredAt(1, "muster.protocol=grpc", "muster.host=a.test"))
		left, _ := h.publish(complete(""))
		if !left.Departed || left.Protocol != catalog.GRPC || len(left.Routes)+len(left.Endpoints)+len(left.Sidecars) > 0 {
			t.Errorf("what is left is %+v", left)
		}
		if _, changed := h.publish(complete("b=10.0.0.2")); changed {
			t.Error("it was forgotten at once")
		}
		h.pass(departureMemory)
		if service, changed := h.publish(complete("b=10.0.0.3")); !changed || service != nil {
			t.Errorf("it is still remembered as %+v", service)
		}
	})
}

func withProxy() catalog.Update {
	update := registeredAt(1)
	instance := update.Services[0].Instances[0]
	instance.ID, instance.Address.Port = "proxy", 21000
	update.Services[0].Proxies = []catalog.Proxy{{Instance: instance, App: catalog.Address{Port: 80}}}
	return update
}

func TestAServiceThatLosesItsProxiesIsNotDialledInPlainTextUntilReleased(t *testing.T) {
	runWith(t, Options{StateDir: t.TempDir()}, 1, func(h *harness) {
		h.sinks[0].(mesh.Sink).UpdateAccess(&mesh.Access{Trust: mesh.Trust{Domain: "c.consul"}})
		if meshed, _ := h.publish(withProxy()); !meshed.Meshed || !meshed.Endpoints[0].Serving() || meshed.Identities[0].Authority != mesh.Consul {
			t.Fatalf("with its proxy it is %+v", meshed)
		}
		if held, _ := h.publish(registeredAt(1)); !held.Meshed || held.Endpoints[0].Serving() || len(held.Problems) != 1 {
			t.Errorf("without it, it is %+v", held)
		}
		h.expect(24 * time.Hour)
		h.restart(time.Second)
		if held, _ := h.publish(registeredAt(1)); !held.Meshed || held.Endpoints[0].Serving() {
			t.Errorf("after a restart it is %+v", held)
		}
		h.Release()
		if plain := h.published()["a"]; plain == nil || plain.Meshed || !plain.Endpoints[0].Serving() {
			t.Errorf("once released it is %+v", plain)
		}
	})
}

func TestAServiceThatReturnsAheadOfItsProxiesIsNotDialledInPlainText(t *testing.T) {
	for name, leaving := range map[string][]catalog.Update{"together": {complete("")}, "proxy first": {registeredAt(1), complete("")}} {
		run(t, 1, func(h *harness) {
			h.meshSink(0).UpdateAccess(&mesh.Access{Trust: mesh.Trust{Domain: "c.consul"}})
			h.publish(withProxy())
			for _, update := range leaving {
				h.publish(update)
			}
			h.pass(departureMemory / 2)
			if back, _ := h.publish(registeredAt(1)); !back.Meshed || back.Endpoints[0].Serving() {
				t.Errorf("%s: it is back as %+v", name, back)
			}
		})
	}
}

func TestAMembersNameLeavesTheMeshWithItsPool(t *testing.T) {
	run(t, 1, func(h *harness) {
		h.setPools(shop(PoolMember{Source: "s0", Name: "a"}))
		h.meshSink(0).UpdateAccess(&mesh.Access{Trust: mesh.Trust{Domain: "c.consul"}})
		// Names are assembled in no fixed order.
		for range 20 {
			h.publish(withProxy())
			if held, _ := h.publish(registeredAt(1)); !held.Meshed {
				t.Fatalf("without its proxy it is %+v", held)
			}
			h.Release()
			if plain := h.published()["a"]; plain == nil || plain.Meshed {
				t.Fatalf("once released it is %+v", plain)
			}
		}
	})
}

func TestAServiceThatMayHaveScaledToZeroKeepsItsRoutesVacant(t *testing.T) {
	for _, end := range []func(*harness){func(h *harness) { h.Release() }, func(h *harness) { h.pass(departureMemory); h.sinks[0].Update(catalog.Update{}) }} {
		run(t, 1, func(h *harness) {
			first := registeredAt(1, "muster.path=/api", "muster.strip_prefix=true", "muster.tcp_port=5000")
			first.OmitsEmpty = true
			h.publish(first)
			left, _ := h.publish(partial("-a"))
			if len(left.Routes) != 1 || !reflect.DeepEqual(left.Routes[0].Steps, []routing.Step{routing.Vacant{}}) || len(left.TCPRoutes) > 0 {
				t.Errorf("what is left is %+v", left)
			}
			end(h)
			if later, changed := h.published()["a"]; !changed || later != nil && len(later.Routes) > 0 {
				t.Errorf("in the end it is %+v", later)
			}
		})
	}
}
