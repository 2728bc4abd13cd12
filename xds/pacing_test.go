package xds

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/envoyconf/nodeid"
	"github.com/muster/muster/internal/options"
	"github.com/muster/muster/internal/options/pacing"
)

func paced(t *testing.T, settings pacing.Settings, scenario func(t *testing.T, f *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := startWith(t, true, Options{Streams: settings})
		f.put(routed("api.test", backend("api", 1)))
		scenario(t, f)
	})
}

// channel opens many streams on one connection, and dials again when it has to.
type channel struct {
	*grpc.ClientConn
	dials  atomic.Int32
	served atomic.Int32
	ends   chan ending
}

type ending struct {
	after time.Duration
	err   error
}

func (f *fixture) channel() *channel {
	c := &channel{ends: make(chan ending, 2000)}
	var err error
	c.ClientConn, err = grpc.NewClient("passthrough:///muster", grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithIdleTimeout(0),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			c.dials.Add(1)
			return f.dial(ctx, address)
		}))
	must(f.t, err)
	f.t.Cleanup(func() { _ = c.Close() })
	return c
}

// open starts streams of gateways that ask for their clusters.
func (c *channel) open(count int) {
	for range count {
		go func() {
			start := time.Now()
			err := c.follow()
			c.ends <- ending{time.Since(start), err}
		}()
	}
	synctest.Wait()
}

func (c *channel) follow() error {
	stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(c).DeltaAggregatedResources(context.Background())
	if err != nil {
		return err
	}
	_ = stream.Send(&discoveryv3.DeltaDiscoveryRequest{Node: nodeid.Node(edge, ""), TypeUrl: cds.URL()}) // A failure shows in the status.
	for {
		if _, err := stream.Recv(); err != nil {
			return err
		}
		c.served.Add(1)
	}
}

func (c *channel) expect(t *testing.T, served, ended int) {
	t.Helper()
	if int(c.served.Load()) != served || len(c.ends) != ended {
		t.Fatalf("%d streams were served and %d have ended, want %d and %d", c.served.Load(), len(c.ends), served, ended)
	}
}

func TestShutdownShedsStreamsWithinItsBound(t *testing.T) {
	for bound, takes := range map[time.Duration]time.Duration{time.Minute: 200 * time.Millisecond, 41 * time.Millisecond: 40 * time.Millisecond} {
		paced(t, pacing.Settings{ShutdownTime: bound}, func(t *testing.T, f *fixture) {
			c := f.channel()
			c.open(40)
			f.stop()
			pass(takes/2 - time.Microsecond)
			c.expect(t, 40, 20)
			// Those that remain are kept up to date, and a newcomer is turned away.
			f.put(routed("new.test", backend("new", 2)))
			c.open(1)
			c.expect(t, 60, 21)
			pass(takes / 2)
			c.expect(t, 60, 41)
			for range 41 {
				if end := <-c.ends; status.Code(end.err) != codes.Unavailable {
					t.Errorf("a stream ended with %v", end.err)
				}
			}
		})
	}
}

func TestStreamsEndAtScatteredAgesAndTheNextHasANewConnection(t *testing.T) {
	paced(t, pacing.Settings{MaxAge: time.Hour}, func(t *testing.T, f *fixture) {
		c := f.channel()
		c.open(60)
		var ages []time.Duration
		for len(ages) < 60 {
			end := <-c.ends
			if ages = append(ages, end.after); !errors.Is(end.err, io.EOF) {
				t.Fatalf("a stream ended with %v", end.err)
			}
			if len(ages) == 1 {
				if c.open(1); c.dials.Load() != 2 {
					t.Errorf("there were %d connections, want 2", c.dials.Load())
				}
			}
		}
		if first, last := slices.Min(ages), slices.Max(ages); first < 30*time.Minute || last > time.Hour || last-first < 15*time.Minute {
			t.Errorf("the ages run from %s to %s", first, last)
		}
	})
}

func TestAStormIsAdmittedAtItsRate(t *testing.T) {
	paced(t, pacing.Settings{Rate: 4}, func(t *testing.T, f *fixture) {
		c := f.channel()
		c.open(46)
		c.expect(t, 4, 2)
		f.expectProblems("limit of 4 a second")
		pass(5 * time.Second)
		c.expect(t, 24, 2)
		pass(5 * time.Second)
		c.expect(t, 44, 2)
	})
}

func TestProxiesThatShareATokenAllGetTheirTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authenticator := auth.NewAuthenticator(auth.Options{Consul: &fakeACLs{}, Interval: time.Hour})
		go authenticator.Run(t.Context())
		f := startWith(t, true, Options{Auth: options.AuthOf(authenticator), Streams: pacing.Settings{Rate: 40}})
		f.put(inConsul("web"))
		var clients []*client
		for range auth.MaxWaiting + 50 {
			clients = append(clients, f.connectWith("web", webProxy))
		}
		pass(10 * time.Second)
		for _, c := range clients {
			c.expect("clusters")
		}
	})
}
