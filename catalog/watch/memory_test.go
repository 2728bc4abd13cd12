package watch

import (
	"testing"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/merged"
)

// publish returns what one update makes of service a.
func (h *harness) publish(update catalog.Update) (service *merged.Service, changed bool) {
	h.sinks[0].Update(update)
	h.pass(time.Second)
	service, changed = merged.Changed(<-h.changes)[catalog.ParseServiceName("a", "")]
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
