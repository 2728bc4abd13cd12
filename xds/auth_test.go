package xds

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/options"
	"github.com/muster/muster/xds/internal/transport"
)

const recheck = 10 * time.Second

// fakeACLs know tokens that may write the services that they are named after, with commas between.
type fakeACLs struct {
	mu        sync.Mutex
	off, down bool
	deleted   []string
}

func (a *fakeACLs) set(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
}

func (*fakeACLs) Name() string { return "consul" }

func (a *fakeACLs) HasACLs(ctx context.Context) (bool, error) {
	_, err := a.Accessor(ctx, "")
	a.mu.Lock()
	defer a.mu.Unlock()
	return !a.off, err
}

func (a *fakeACLs) Accessor(_ context.Context, token string) (string, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.down {
		return "", errors.New("no leader")
	} else if slices.Contains(a.deleted, token) {
		return "", auth.ErrUnknownToken
	}
	return "accessor", nil
}

func (a *fakeACLs) MayWrite(ctx context.Context, token string, resource auth.Resource) (bool, error) {
	_, err := a.Accessor(ctx, token)
	return slices.Contains(strings.Split(token, ","), resource.Name), err
}

func withAuth(t *testing.T, acls *fakeACLs, scenario func(t *testing.T, f *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		authenticator := auth.NewAuthenticator(auth.Options{Consul: acls, Interval: recheck})
		go authenticator.Run(t.Context())
		scenario(t, startWith(t, true, Options{Auth: options.AuthOf(authenticator)}))
	})
}

// inConsul gives a service the sidecar of [webProxy].
func inConsul(name string, upstreams ...string) *merged.Service {
	s := web(upstreams...)
	s.Name, s.Sidecars[0].Service, s.Sidecars[0].Source = named(name), named(name), "consul"
	return s
}

func (f *fixture) connectWith(token string, identity catalog.ProxyIdentity) *client {
	f.token = token
	c := f.connect(identity)
	c.subscribe(cds)
	return c
}

// expectEnd also expects that nothing came before it.
func (c *client) expectEnd(code codes.Code) {
	c.t.Helper()
	c.expect()
	select {
	case err := <-c.ended:
		if status.Code(err) != code {
			c.t.Fatalf("the stream ended with %v, want %s", err, code)
		}
	default:
		c.t.Fatalf("the stream is open, want %s", code)
	}
}

func TestAWaitingProxyIsAuthorisedWhenItsRegistrationComes(t *testing.T) {
	withAuth(t, &fakeACLs{}, func(_ *testing.T, f *fixture) {
		f.put(backend("api", 1))
		owner, other := f.connectWith("web", webProxy), f.connectWith("db", webProxy)
		f.put(inConsul("web", "api"))
		owner.expect("clusters +api")
		other.expectEnd(codes.PermissionDenied)
	})
}

func TestAProxyIDThatPassesToAnotherServiceIsAuthorisedAgain(t *testing.T) {
	withAuth(t, &fakeACLs{}, func(_ *testing.T, f *fixture) {
		f.put(inConsul("web"))
		c := f.connectWith("web", webProxy)
		c.expect("clusters")
		c.ack(cds)
		f.replace("web", inConsul("db"))
		c.expectEnd(codes.PermissionDenied)
		f.expectProblems(`lacks service:write on "db"`)
	})
}

func TestAnOutageIsNoRevocation(t *testing.T) {
	acls := &fakeACLs{}
	withAuth(t, acls, func(_ *testing.T, f *fixture) {
		f.put(inConsul("web"))
		c := f.connectWith("web", webProxy)
		c.expect("clusters")
		c.ack(cds)
		acls.set(func() { acls.down = true })
		pass(2 * time.Hour)
		f.expectState("synced", "")
		c.hangUp()
		pass(time.Minute)
		c = f.connectWith("web", webProxy)
		c.expect("clusters")
		f.connectWith("new", webProxy).expectEnd(codes.Unavailable)

		acls.set(func() { acls.down, acls.deleted = false, []string{"web"} })
		pass(recheck)
		c.expectEnd(codes.Unauthenticated)
		acls.set(func() { acls.down = true })
		f.connectWith("web", webProxy).expectEnd(codes.Unavailable)
	})
}

func TestWhetherATokenIsRequiredFollowsConsul(t *testing.T) {
	acls := &fakeACLs{down: true, off: true}
	withAuth(t, acls, func(_ *testing.T, f *fixture) {
		f.put(inConsul("web"))
		early := f.connectWith("", webProxy)
		pass(5 * time.Second)
		early.expectEnd(codes.Unavailable)
		f.expectProblems("no leader")

		acls.set(func() { acls.down = false })
		pass(time.Second)
		c := f.connectWith("", webProxy)
		c.expect("clusters")
		f.expectProblems()
		acls.set(func() { acls.off = false })
		pass(recheck)
		c.expectEnd(codes.Unauthenticated)
	})
}

// dialSilently opens a connection that never speaks, and returns what is closed once the server hangs up.
func dialSilently(t *testing.T, f *fixture) (net.Conn, <-chan struct{}) {
	t.Helper()
	conn, err := f.dial(t.Context(), "")
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	closed := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, conn)
		close(closed)
	}()
	return conn, closed
}

func TestUnauthenticatedConnectionsAreLimitedInNumberAndTime(t *testing.T) {
	withAuth(t, &fakeACLs{}, func(t *testing.T, f *fixture) {
		f.put(inConsul("web"))
		began := time.Now()
		_, first := dialSilently(t, f)
		_, second := dialSilently(t, f)
		for range transport.MaxPreauthConns - 2 {
			dialSilently(t, f)
		}
		c := f.connectWith("web", webProxy)
		c.expect("clusters")
		c.ack(cds)
		if <-first; time.Since(began) != transport.MinPreauthTime {
			t.Errorf("the oldest made room after %s", time.Since(began))
		}
		if <-second; time.Since(began) != transport.MaxPreauthTime {
			t.Errorf("the next was closed after %s", time.Since(began))
		}
		pass(transport.MaxPreauthTime)
		f.expectState("synced", "")
		f.expectProblems("not authenticated in time")
		if count := f.metric("muster_xds_refusals_total"); count != transport.MaxPreauthConns {
			t.Errorf("%d refusals were counted", count)
		}
	})
}

func TestUnauthenticatedConnectionsAreLimitedInSizeAndProxiesAreNot(t *testing.T) {
	withAuth(t, &fakeACLs{}, func(t *testing.T, f *fixture) {
		f.put(inConsul("web"))
		conn, _ := dialSilently(t, f)
		// After the preface and empty settings come frames of a type that HTTP/2 says to ignore.
		frames := "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00\x00\x04\x00\x00\x00\x00\x00" +
			strings.Repeat("\x00\x04\x00\xee\x00\x00\x00\x00\x00"+strings.Repeat("x", 1024), 1024)
		began := time.Now()
		if _, err := io.WriteString(conn, frames); err == nil || time.Since(began) != transport.MaxPreauthTime {
			t.Errorf("writing a megabyte gave %v after %s", err, time.Since(began))
		}

		f.token = "web"
		c := f.connect(webProxy)
		c.node.Cluster = strings.Repeat("x", 4*transport.MaxPreauthBytes)
		c.subscribe(cds)
		c.expect("clusters")
	})
}

func TestACredentialThatProvesNoProxyIsLimited(t *testing.T) {
	withAuth(t, &fakeACLs{}, func(_ *testing.T, f *fixture) {
		f.put(inConsul("web"))
		served, unknown := f.connectWith("web", webProxy), catalog.ProxyIdentity{ID: "unknown"}
		served.expect("clusters")
		served.ack(cds)
		other := f.connectWith("db", unknown)
		other.expect()
		var waiting []*client
		for range auth.MaxWaiting + 1 {
			waiting = append(waiting, f.connectWith("web", unknown))
			synctest.Wait()
		}
		waiting[0].expectEnd(codes.ResourceExhausted)
		pass(time.Hour)
		if open := len(f.Proxies()); open != auth.MaxWaiting+2 {
			f.t.Fatalf("%d streams are open, want all but the oldest that waited", open)
		}
		f.connectWith("web", webProxy).expect("clusters")
	})
}

func TestOnlyAnAuthorisedStreamMaySendMuch(t *testing.T) {
	withAuth(t, &fakeACLs{}, func(_ *testing.T, f *fixture) {
		much := strings.Repeat("x", 2*transport.MaxUnauthorizedBytes)
		f.put(inConsul("web"))
		f.token = "web"
		unread := f.connect(webProxy)
		unread.node.Cluster = much
		unread.subscribe(cds)
		unread.expect()

		c := f.connectWith("web", webProxy)
		c.expect("clusters")
		c.nack(cds, much)
		f.expectState("rejected", "xxx")
	})
}

// squatter is another service's sidecar, on the same node.
func squatter(id string) *merged.Service {
	s := inConsul("squatter", "loot")
	s.Sidecars[0].ProxyID, s.Sidecars[0].InstanceID = id, id
	return s
}

func TestACopiedIDKeepsNoProxyOut(t *testing.T) {
	for copied, identity := range map[string]catalog.ProxyIdentity{"web-1": webProxy, "web": {SidecarFor: "web"}} {
		t.Run(copied, func(t *testing.T) {
			acls := &fakeACLs{}
			withAuth(t, acls, func(_ *testing.T, f *fixture) {
				f.put(inConsul("web"))
				early := f.connectWith("web", identity)
				early.expect("clusters")
				early.ack(cds)
				f.put(squatter(copied))
				f.put(inConsul("web", "api"))
				early.expect("clusters +api")

				late := f.connectWith("web", identity)
				late.expect("clusters +api")
				f.connectWith("squatter", identity).expect("clusters +loot")
				code := codes.FailedPrecondition
				if identity != webProxy {
					code = codes.PermissionDenied
				}
				f.connectWith("db", identity).expectEnd(code)

				acls.set(func() { acls.deleted = []string{"web"} })
				pass(recheck)
				late.expectEnd(codes.Unauthenticated)
			})
		})
	}
}
