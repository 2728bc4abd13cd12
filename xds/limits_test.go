package xds

import (
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/muster/muster/internal/envoyconf/nodeid"
	"github.com/muster/muster/internal/options/pacing"
	"github.com/muster/muster/xds/internal/transport"
)

// expectLimit checks what the client is told, the problem and the metric.
func (f *fixture) expectLimit(end error, told, shown string) {
	f.t.Helper()
	if status.Code(end) != codes.ResourceExhausted || !strings.Contains(end.Error(), told) {
		f.t.Fatalf("the stream ended with %v, want %q", end, told)
	}
	if f.expectProblems(shown); f.metric("muster_xds_refusals_total") != 1 {
		f.t.Fatalf("%d refusals are counted", f.metric("muster_xds_refusals_total"))
	}
}

func TestStreamsAreLimitedInAll(t *testing.T) {
	paced(t, pacing.Settings{MaxStreams: 2}, func(t *testing.T, f *fixture) {
		leaving, c := f.connect(edge), f.channel()
		leaving.subscribe(cds)
		c.open(2)
		f.expectLimit((<-c.ends).err, "limit of 2 streams", "limit of 2 streams")
		leaving.hangUp()
		c.open(1)
		c.expect(t, 2, 0)
	})
}

func TestStreamsAreLimitedOnEachConnection(t *testing.T) {
	paced(t, pacing.Settings{}, func(t *testing.T, f *fixture) {
		full, other := f.channel(), f.channel()
		full.open(transport.MaxConnectionStreams + 1)
		other.open(1)
		other.expect(t, 1, 0)
		full.expect(t, transport.MaxConnectionStreams, 1)
		f.expectLimit((<-full.ends).err, "limit of 1024 streams", "limit of 1024 streams")
	})
}

func TestRequestsAreLimited(t *testing.T) {
	type request = discoveryv3.DeltaDiscoveryRequest
	names := func(prefix string, count int) *request {
		r := &request{TypeUrl: rds.URL()}
		for i := range count {
			r.ResourceNamesSubscribe = append(r.ResourceNamesSubscribe, prefix+strconv.Itoa(i))
		}
		return r
	}
	wordy := nodeid.Node(edge, "")
	nodeid.SetLaunchRecord(wordy, strings.Repeat("x", 64<<10))
	half := strings.Repeat("x", 16<<20)
	for limit, requests := range map[string][]*request{
		"routes than the limit of 100000 names": {names("a", 100_001)},
		"the limit of 100000 names":             {names("a", 1), names("b", 100_000)},
		"in all than the limit of 32 MiB":       {names(half, 1), names(half, 1), names(half+"x", 1)},
		"larger than the limit of 32 MiB":       {names(half, 2)},
		"limit of 1024 bytes":                   {{Node: &corev3.Node{Id: half[:1025]}}},
		"limit of 64 KiB":                       {{Node: wordy}},
	} {
		paced(t, pacing.Settings{}, func(t *testing.T, f *fixture) {
			stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(f.channel()).DeltaAggregatedResources(t.Context(), grpc.MaxCallRecvMsgSize(64<<20))
			must(t, err)
			if requests[0].GetNode() == nil {
				requests[0].Node = nodeid.Node(edge, "")
			}
			for _, r := range requests {
				f.expectProblems()
				_ = stream.Send(r) // A failure shows in the status.
			}
			for synctest.Wait(); err == nil; {
				_, err = stream.Recv()
			}
			told := limit
			if strings.HasPrefix(limit, "larger") {
				told = "larger than max"
			}
			f.expectLimit(err, told, limit)
		})
	}
}
