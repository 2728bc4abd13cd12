package xds

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	datav3 "github.com/envoyproxy/go-control-plane/envoy/data/accesslog/v3"
	alsv3 "github.com/envoyproxy/go-control-plane/envoy/service/accesslog/v3"
	lrsv3 "github.com/envoyproxy/go-control-plane/envoy/service/load_stats/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/envoyconf/nodeid"
	"github.com/muster/muster/internal/model/traffic"
	"github.com/muster/muster/internal/options/pacing"
	"github.com/muster/muster/internal/report"
	"github.com/muster/muster/xds/internal/resource"
)

func reportingNode(identity catalog.ProxyIdentity, level traffic.Level) *corev3.Node {
	node := nodeid.Node(identity, "")
	nodeid.SetReportLevel(node, level)
	return node
}

// connectAt connects a proxy that reports at a level, and has it take its listeners.
func (f *fixture) connectAt(identity catalog.ProxyIdentity, level traffic.Level) *client {
	c := f.connectNode(reportingNode(identity, level))
	c.subscribe(resource.Listener)
	c.next()
	return c
}

func (c *client) logsForReports() bool {
	for _, listener := range c.types[resource.Listener].resources {
		return bytes.Contains(listener.GetResource().GetValue(), []byte(report.ClusterName))
	}
	c.t.Fatalf("it has no listener")
	return false
}

// report sends a report as a relay does.
func (c *client) report(r report.Report) {
	var raw emptypb.Empty
	raw.ProtoReflect().SetUnknown(report.AsRequest(r.Encode(), c.delta))
	c.send(&raw)
}

// connection returns one for streams other than ADS, and the context that has the fixture's token.
func (f *fixture) connection() (context.Context, *grpc.ClientConn) {
	conn, err := grpc.NewClient("passthrough:///muster", grpc.WithContextDialer(f.dial), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(f.t, err)
	f.t.Cleanup(func() { _ = conn.Close() })
	return metadata.AppendToOutgoingContext(context.Background(), "x-consul-token", f.token), conn
}

func (f *fixture) openLoad(identity catalog.ProxyIdentity, stats ...*endpointv3.ClusterStats) lrsv3.LoadReportingService_StreamLoadStatsClient {
	ctx, conn := f.connection()
	stream, err := lrsv3.NewLoadReportingServiceClient(conn).StreamLoadStats(ctx)
	must(f.t, err)
	_ = stream.Send(&lrsv3.LoadStatsRequest{Node: reportingNode(identity, traffic.Basic), ClusterStats: stats}) // Receiving has the cause.
	return stream
}

func loadOf(cluster string, port uint16, issued, succeeded, failed, open uint64) *endpointv3.ClusterStats {
	return &endpointv3.ClusterStats{ClusterName: cluster, UpstreamLocalityStats: []*endpointv3.UpstreamLocalityStats{{
		UpstreamEndpointStats: []*endpointv3.UpstreamEndpointStats{{
			Address:             envoyconf.IPAddress(local(port)),
			TotalIssuedRequests: issued, TotalSuccessfulRequests: succeeded, TotalErrorRequests: failed, TotalRequestsInProgress: open,
		}},
	}}}
}

// expectTraffic checks every flow, instance and failure, each as a line.
func (f *fixture) expectTraffic(want ...string) {
	f.t.Helper()
	synctest.Wait()
	s := traffic.SnapshotOf(f.Server, traffic.Query{Window: traffic.Retention})
	var got []string
	for _, flow := range s.Flows {
		got = append(got, fmt.Sprintf("%s>%s>%s %d/%d", flow.Caller.Name, flow.Route, flow.Service, flow.Errors, flow.Requests))
	}
	for _, i := range s.Instances {
		got = append(got, fmt.Sprintf("%s@%s %d/%d/%d %v", i.Service, i.Address, i.ConnectFailures, i.Errors, i.Requests, i.Verdicts))
	}
	for _, failure := range s.Failures {
		sample := failure.Samples[0]
		got = append(got, fmt.Sprintf("%s %s %d %q %q", failure.Service, failure.Cause, failure.Count, sample.Path, sample.Instance))
	}
	if !slices.Equal(got, want) {
		f.t.Fatalf("the traffic is %q, want %q", got, want)
	}
}

func calls(cluster string, port uint16, requests uint64, verdict report.Verdict) report.Cluster {
	counts := traffic.Counts{Requests: requests}
	return report.Cluster{
		Name: cluster, Hosts: []report.Host{{Address: local(port), Verdict: verdict, Counts: counts}}, Routes: []report.Route{{Counts: counts}},
	}
}

const apiListener = "upstream:127.0.0.1:9001"

func TestAProxyReportsOnlyOnWhatItWasSent(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(backend("api", 1, 2), backend("db", 3), web("api"))
		c := f.connectAt(webProxy, traffic.Full)
		failure := func(listener, cluster, instance string) report.Failure {
			samples := []traffic.Sample{{Path: "/a?secret", Instance: instance}}
			return report.Failure{Place: report.Place{Listener: listener, Cluster: cluster}, Cause: "\x1b[2J", Count: 1, Samples: samples}
		}
		madeUp := calls("api", 3, 100, report.Ejected)
		madeUp.Routes[0].Name = "made-up"
		c.report(report.Report{
			HasVerdicts: true, Clusters: []report.Cluster{calls("api", 1, 5, report.FailsCheck), calls("db", 3, 7, report.Ejected), madeUp},
			Failures: []report.Failure{failure(apiListener, "api", "127.0.0.1:3"), failure("other", "api", ""), failure(apiListener, "db", "")},
		})
		counts := []string{"web>>api 0/105", "api@127.0.0.1:1 0/0/5 {0 1 0 0 0}", "api@127.0.0.1:2 0/0/0 {0 0 0 0 1}", `api local_reply 1 "/a" ""`}
		f.expectTraffic(counts...)
		c.expect()

		// An instance counts from its first report, and the verdicts of a proxy go with it.
		f.put(backend("api", 1, 4))
		c.report(report.Report{Clusters: []report.Cluster{calls("api", 4, 1, report.InUse)}, HasVerdicts: true})
		c.hangUp()
		f.expectTraffic("web>>api 0/106", "api@127.0.0.1:1 0/0/5 {0 0 0 0 0}", "api@127.0.0.1:4 0/0/1 {0 0 0 0 0}", counts[3])
	})
}

func TestOnlyAProxyThatIsSetUpForReportsGetsTheirLogs(t *testing.T) {
	for _, off := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			f := startWith(t, true, Options{NoReports: off})
			f.put(routed("api.test", backend("api", 1)), web("api"))
			for _, identity := range []catalog.ProxyIdentity{webProxy, edge} {
				for _, level := range []traffic.Level{traffic.None, traffic.Basic, traffic.Full} {
					c := f.connectAt(identity, level)
					header, _ := c.stream.Header()
					isAsked := len(header.Get(report.IntervalHeader)) > 0
					if c.logsForReports() != (level != traffic.None && !off) || isAsked != (level == traffic.Full && !off) {
						t.Errorf("off: %t; %+v at the level %s has logs: %t, and is asked: %t", off, identity, level, c.logsForReports(), isAsked)
					}
					c.report(report.Report{})
				}
			}
			s := traffic.SnapshotOf(f.Server, traffic.Query{})
			for _, proxy := range s.Proxies {
				if proxy.Reporting != (proxy.Level == traffic.Full && !off) || s.Off != off || len(s.Proxies) != 6 {
					t.Errorf("off: %t; the snapshot is %+v", off, s)
				}
			}
		})
	}
}

func TestHistoryIsKeptForFifteenMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, true)
		f.put(backend("api", 1), web("api"))
		c := f.connectAt(webProxy, traffic.Full)
		const steps = 300
		for step := range uint64(steps) {
			pass(traffic.Step)
			if step%7 != 0 {
				c.report(report.Report{Clusters: []report.Cluster{calls("api", 1, step, report.InUse)}})
			}
		}
		for _, totals := range []bool{false, true} {
			s := traffic.SnapshotOf(f.Server, traffic.Query{History: true, Totals: totals})
			points := s.Flows[0].Points(s.At)
			for i, point := range points {
				if step := uint64(steps - len(points) + i); point.Requests != step*min(step%7, 1) {
					t.Errorf("step %d has %d requests", step, point.Requests)
				}
			}
			if flow := s.Flows[0]; flow.Requests != 297+298+299 || s.WindowSeconds != 60 || flow.History[0].Start.Before(points[0].Start) {
				t.Errorf("the window has %d requests in %g s, and the history starts at %s", flow.Requests, s.WindowSeconds, flow.History[0].Start)
			}
		}
		pass(traffic.Retention)
		f.expectTraffic()
		if proxy := traffic.SnapshotOf(f.Server, traffic.Query{}).Proxies[0]; proxy.Reporting {
			t.Errorf("a silent proxy is %+v", proxy)
		}
	})
}

func TestReportsThatComeTooFastOrAreMalformedCostNoStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, true)
		f.put(backend("api", 1), web("api"))
		c := f.connectAt(webProxy, traffic.Full)
		c.report(report.Report{Failures: make([]report.Failure, report.MaxFailures+1)})
		for range 100 {
			c.report(report.Report{Clusters: []report.Cluster{calls("api", 1, 1, report.InUse)}})
		}
		f.expectTraffic("web>>api 0/3", "api@127.0.0.1:1 0/0/3 {0 0 0 0 0}")
		c.subscribe(cds)
		c.expect("clusters +api")
	})
}

func TestLoadReportsNeedTheCredentialOfTheirProxy(t *testing.T) {
	withAuth(t, &fakeACLs{}, func(t *testing.T, f *fixture) {
		f.put(backend("api", 1), inConsul("web", "api"))
		for token, want := range map[string]codes.Code{"": codes.Unauthenticated, "db": codes.PermissionDenied, "web": codes.OK} {
			f.token = token
			if _, err := f.openLoad(webProxy, loadOf("api", 1, 1, 1, 0, 0)).Recv(); status.Code(err) != want {
				t.Errorf("with the token %q: %v", token, err)
			}
		}
		f.token = "db"
		if _, err := f.openLoad(edge).Recv(); status.Code(err) != codes.PermissionDenied {
			t.Errorf("as a gateway: %v", err)
		}
		if err := f.logFailures(1); status.Code(err) != codes.PermissionDenied {
			t.Errorf("its logs: %v", err)
		}
		f.expectTraffic("web>>api 0/1", "api@127.0.0.1:1 0/0/1 {0 0 0 0 0}")
		// The stream of xDS is where a proxy's refusal is reported.
		f.expectProblems()
	})
}

func TestLoadReports(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startWith(t, true, Options{Streams: pacing.Settings{MaxStreams: 1}})
		f.put(backend("api", 1, 2), backend("db", 3), web("api"))
		load := f.openLoad(webProxy)
		expectAsked := func(want string) {
			t.Helper()
			response, err := load.Recv()
			if got := fmt.Sprint(response.GetClusters(), response.GetLoadReportingInterval().AsDuration()); err != nil || got != want {
				t.Fatalf("Envoy is asked for %s, not %s: %v", got, want, err)
			}
		}
		send := func(stats ...*endpointv3.ClusterStats) {
			must(t, load.Send(&lrsv3.LoadStatsRequest{Node: reportingNode(webProxy, traffic.Basic), ClusterStats: stats}))
		}
		expectAsked("[api] 5s")
		// It takes no place of a stream of xDS.
		f.connectAt(webProxy, traffic.Basic).logsForReports()

		// A new cluster is asked for at once, and does not put off the next report.
		pass(2 * time.Second)
		f.put(web("api", "db"))
		expectAsked("[api db] 3s")
		send(loadOf("api", 1, 10, 8, 0, 2), loadOf("api", 2, 0, 0, 3, 0))
		expectAsked("[api db] 5s")
		// Those that were open have timed out. They are no failures to connect.
		send(loadOf("api", 1, 0, 0, 2, 0))
		f.expectTraffic("web>>api 2/10", "api@127.0.0.1:1 0/2/10 {0 0 0 0 0}", "api@127.0.0.1:2 3/3/3 {0 0 0 0 0}")
		if proxies := traffic.SnapshotOf(f.Server, traffic.Query{}).Proxies; len(proxies) != 1 || !proxies[0].Reporting || proxies[0].Elsewhere {
			t.Errorf("the proxies are %+v", proxies)
		}
	})
}

func TestEachLoadReportCountsAsItArrives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, true)
		f.put(backend("api", 1), web("api"))
		load := f.openLoad(webProxy)
		for i, seconds := range []int{1, 5, 7, 1, 1, 5} {
			pass(time.Duration(seconds) * time.Second)
			must(t, load.Send(&lrsv3.LoadStatsRequest{ClusterStats: []*endpointv3.ClusterStats{loadOf("api", 1, 1, 1, 0, 0)}}))
			f.expectTraffic(fmt.Sprint("web>>api 0/", i+1), fmt.Sprintf("api@127.0.0.1:1 0/0/%d {0 0 0 0 0}", i+1))
		}
	})
}

func TestInALargeSiteLoadIsReportedSeldomUnlessItHasErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, true)
		f.put(backend("api", 1), web("api"))
		for range 200 {
			_, err := f.openLoad(webProxy).Recv()
			must(t, err)
		}
		load := f.openLoad(webProxy)
		for i, want := range []time.Duration{30 * time.Second, 10 * time.Second, 30 * time.Second} {
			response, err := load.Recv()
			if got := response.GetLoadReportingInterval().AsDuration(); err != nil || got != want {
				t.Fatalf("response %d asks for every %s, not %s: %v", i, got, want, err)
			}
			pass(want)
			failed := map[int]uint64{0: 1}[i]
			must(t, load.Send(&lrsv3.LoadStatsRequest{ClusterStats: []*endpointv3.ClusterStats{loadOf("api", 1, 1, 1-failed, failed, 0)}}))
			f.expectTraffic(fmt.Sprint("web>>api 1/", i+1), fmt.Sprintf("api@127.0.0.1:1 0/1/%d {0 0 0 0 0}", i+1))
		}
		pass(30 * time.Second)
		if !slices.ContainsFunc(traffic.SnapshotOf(f.Server, traffic.Query{}).Proxies, func(p traffic.Proxy) bool { return p.Reporting }) {
			t.Error("it counts as silent before its next report")
		}
	})
}

// logFailures logs so many messages of a hundred failures as [webProxy], and returns how the stream ends.
func (f *fixture) logFailures(messages int) error {
	ctx, conn := f.connection()
	stream, err := alsv3.NewAccessLogServiceClient(conn).StreamAccessLogs(ctx)
	must(f.t, err)
	entries := slices.Repeat([]*datav3.HTTPAccessLogEntry{{
		CommonProperties: &datav3.AccessLogCommon{
			CustomTags:    map[string]string{report.ListenerTag: apiListener, report.ClusterTag: "api"},
			ResponseFlags: &datav3.ResponseFlags{NoHealthyUpstream: true},
		},
		Request:  &datav3.HTTPRequestProperties{Path: "/?" + strings.Repeat("x", 1000)},
		Response: &datav3.HTTPResponseProperties{ResponseCode: wrapperspb.UInt32(503)},
	}}, 100)
	message := &alsv3.StreamAccessLogsMessage{
		Identifier: &alsv3.StreamAccessLogsMessage_Identifier{Node: reportingNode(webProxy, traffic.Basic)},
		LogEntries: &alsv3.StreamAccessLogsMessage_HttpLogs{HttpLogs: &alsv3.StreamAccessLogsMessage_HTTPAccessLogEntries{LogEntry: entries}},
	}
	for ; messages > 0 && stream.Send(message) == nil; messages-- {
		message.Identifier = nil
	}
	return stream.RecvMsg(&alsv3.StreamAccessLogsResponse{})
}

func TestAFloodOfFailuresEndsItsStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, true)
		f.put(backend("api"), web("api"))
		if err := f.logFailures(1000); status.Code(err) != codes.Unavailable {
			t.Errorf("it ends with %v", err)
		}
		f.expectTraffic("web>>api 900/900", `api no_instance 900 "/" ""`)
	})
}
