package cache

import (
	"slices"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// existence is the spec of an empty route table, whose name says whether a service is registered.
type existence struct{ service catalog.ServiceName }

func (e existence) Encode(c translate.Catalog) (*resource.Resource, error) {
	if c.Shape(e.service).Exists {
		return routetable.Empty("present")
	}
	return routetable.Empty("absent")
}

func TestANewKindNeedsOnlyItsPlannerAndOneEntry(t *testing.T) {
	api := catalog.ServiceName{Namespace: catalog.DefaultNamespace, Name: "api"}
	known := kinds
	t.Cleanup(func() { kinds = known })
	kinds = slices.Concat([]*Kind{{
		Name: "probe",
		identify: func(id catalog.ProxyIdentity, userAgent string) (catalog.ProxyIdentity, bool) {
			return id, userAgent == "probe"
		},
		view: func(t *tables, _ Client) *View {
			var plan translate.Plan
			plan.Add(resource.RouteTable, existence{api})
			return t.encode(plan, 0, nil)
		},
		staleness: func(*tables, Client, *View) staleness { return staleness{} },
	}}, known)

	counter := prometheus.NewCounter(prometheus.CounterOpts{Name: "unused"})
	c := New(Metrics{Encoded: counter, Planned: counter, Wakeups: counter}, zap.NewNop())
	c.Apply(merged.Change{})
	wakeups := 0
	watch := c.WatchView(NewClient(catalog.ProxyIdentity{ID: "p"}, "probe"), func(time.Time) { wakeups++ })
	expect := func(table string, wantWakeups int) {
		t.Helper()
		if view := watch.Value(); view.Sets[resource.RouteTable].Find(table) == nil || wakeups != wantWakeups {
			t.Errorf("after %d wakeups the view is %+v, want table %q after %d", wakeups, view, table, wantWakeups)
		}
	}
	expect("absent", 0)
	c.Apply(merged.NewChange(merged.Contents{Services: map[catalog.ServiceName]*merged.Service{api: {Name: api}}}))
	expect("present", 1)
	watch.Close()
	if kept := c.Len(); kept != 0 {
		t.Errorf("%d results are kept for nobody", kept)
	}
}

func TestANodeIsOfTheFirstKindThatIdentifiesIt(t *testing.T) {
	for _, c := range []struct {
		identity        catalog.ProxyIdentity
		userAgent, want string
	}{
		{catalog.ProxyIdentity{ID: "web-1"}, "envoy", "sidecar"},
		{catalog.ProxyIdentity{}, "", "sidecar"},
		{catalog.ProxyIdentity{Gateway: "edge", Node: "a"}, "envoy", "gateway"},
		{catalog.ProxyIdentity{Gateway: "edge"}, "gRPC Go", "grpc"},
	} {
		if got := NewClient(c.identity, c.userAgent).Kind().Name; got != c.want {
			t.Errorf("%+v with user agent %q is a %s, want a %s", c.identity, c.userAgent, got, c.want)
		}
	}
}
