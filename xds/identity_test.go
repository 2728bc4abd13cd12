package xds

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
)

func (c *client) expectRefusal(code codes.Code, reason string) {
	c.t.Helper()
	c.subscribe(cds)
	c.expect()
	select {
	case err := <-c.ended:
		if status.Code(err) != code || !strings.Contains(err.Error(), reason) {
			c.t.Fatalf("the stream ended with %v, want %v and %q", err, code, reason)
		}
	default:
		c.t.Fatalf("the stream is still open")
	}
}

func webOnTwoNodes() *merged.Service {
	s := web("api")
	s.Sidecars = append(s.Sidecars, webSidecar("node2", "db"))
	return s
}

func TestAProxyWaitsForItsRegistration(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put()
		c := f.connect(webProxy)
		c.subscribe(cds)
		pass(time.Hour)
		c.expect()
		f.expectState("waiting", `proxy ID "web-1" is not registered`)
		f.expectProblems("not registered")

		f.put(web("api"))
		c.expect("clusters +api")
		f.expectProblems("upstream api is not registered")
	})
}

func TestADeregisteredSidecarKeepsWorking(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(web("api"), backend("api", 1))
		e := f.synced(webProxy)
		f.replace("web", backend("api", 2))
		e.expect("endpoints +api")
		f.expectState("waiting", "not registered")

		f.put(web())
		e.settle()
		e.expectRendered(f.Server)
	})
}

func TestNodesThatShareAProxyID(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(webOnTwoNodes(), backend("api"), backend("db"))
		for node, want := range map[string]string{"node1": "clusters +api", "node2": "clusters +db"} {
			c := f.connect(catalog.ProxyIdentity{ID: "web-1", Node: node})
			c.subscribe(cds)
			c.expect(want)
		}
		f.connect(webProxy).expectRefusal(codes.FailedPrecondition, `on node "node1" or "web-1" of service web on node "node2"`)
		f.expectProblems("ambiguous")
		pass(time.Minute)
		f.expectProblems()
	})
}

func TestALaterRegistrationCannotMakeAProxyAmbiguous(t *testing.T) {
	for name, identity := range map[string]catalog.ProxyIdentity{"by ID": webProxy, "by service": {SidecarFor: "web"}} {
		t.Run(name, func(t *testing.T) {
			inBothVariants(t, func(_ *testing.T, f *fixture) {
				f.put(web())
				c := f.synced(identity)
				f.put(webOnTwoNodes())
				c.expect("clusters +api")
			})
		})
	}
}

func TestRefusals(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		refused := web()
		refused.Sidecars[0].Refusal = "the mesh is off"
		f.put(refused)
		f.connect(webProxy).expectRefusal(codes.FailedPrecondition, "the mesh is off")
		f.connect(catalog.ProxyIdentity{Gateway: "other"}).expectRefusal(codes.FailedPrecondition, `fleet "other" is not configured`)
		f.connectNode(&corev3.Node{}).expectRefusal(codes.InvalidArgument, "no node.id")
		f.expectProblems("not configured", "the mesh is off")

		f.put(web())
		f.synced(webProxy)
		f.expectProblems("not configured")
	})
}

func TestAProxyGetsOnlyItsOwnEndpoints(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(web("api"), backend("api", 1), routed("db.test", backend("db", 2)))
		f.synced(edge)
		e := f.synced(webProxy)
		e.subscribe(eds, "api", "db")
		e.expect("endpoints +db")
		e.expectPorts("db")
		f.put(routed("db.test", backend("db", 3)))
		e.expect()

		// Claiming to hold the cluster from an earlier stream gives no right to it either.
		claimant := f.synced(edge)
		claimant.node = e.node
		f.put(routed("db.test", backend("db", 4)))
		claimant.reconnect(f)
		for pass(time.Hour); claimant.types[eds].nonce == ""; {
			if _, ok := claimant.next(); !ok {
				f.t.Fatalf("the endpoints were never answered")
			}
		}
		claimant.expectPorts("db")
	})
}

func TestStatusDescribesAProxy(t *testing.T) {
	inBothVariants(t, func(t *testing.T, f *fixture) {
		f.put(web("api"), backend("api", 1))
		c := f.synced(webProxy)
		synctest.Wait()
		want := ProxyStatus{
			ID: "web-1", Node: "node1", Kind: "sidecar", Service: "web", Sidecar: "web-1", Address: "bufconn",
			Protocol: f.either("sotw", "delta"), ConnectedAt: time.Now(), State: "synced",
			Versions: Versions{c.types[cds].latest, c.types[eds].latest, c.types[lds].latest, c.types[rds].latest},
		}
		if got := f.Proxies(); len(got) != 1 || got[0] != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}
