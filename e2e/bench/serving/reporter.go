package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	datav3 "github.com/envoyproxy/go-control-plane/envoy/data/accesslog/v3"
	alsv3 "github.com/envoyproxy/go-control-plane/envoy/service/accesslog/v3"
	lrsv3 "github.com/envoyproxy/go-control-plane/envoy/service/load_stats/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/envoyconf/nodeid"
	"github.com/muster/muster/internal/model/traffic"
	"github.com/muster/muster/internal/report"
)

const (
	// A sidecar sends hostRate requests a second to each instance of each upstream.
	hostRate = 1
	// One service in failingEvery has an instance that fails one request of each caller in each failurePeriod.
	failingEvery  = 100
	failurePeriod = 5 * time.Second
)

// latencies are those of each five requests.
var latencies = []time.Duration{2 * time.Millisecond, 4 * time.Millisecond, 8 * time.Millisecond, 20 * time.Millisecond, 80 * time.Millisecond}

// extensions are as many and as long as those that Envoy 1.40 lists in its node: 62 KB.
var extensions = func() (all []*corev3.Extension) {
	for i := range 516 {
		name := fmt.Sprintf("envoy.filters.http.extension_%03d", i)
		all = append(all, &corev3.Extension{Name: name, Category: "envoy.filters.http", TypeUrls: []string{"envoy.extensions." + name + ".v3.Settings"}})
	}
	return all
}()

func addExtensions(node *corev3.Node) { node.Extensions = extensions }

// reporter reports for one busy sidecar: as its relay would, or as Envoy does by itself.
type reporter struct {
	workload workload
	proxy    *proxy
	level    traffic.Level
	// The rest is set once the proxy has its configuration. stream is that of ADS, or of LRS.
	interval atomic.Int64
	stream   grpc.ClientStream
	// openLogs is nil unless Envoy is by itself, and has failures to log. logs is nil until the first of them.
	openLogs func() (alsv3.AccessLogService_StreamAccessLogsClient, error)
	logs     alsv3.AccessLogService_StreamAccessLogsClient
	// encoded has the reports so far, by the time that they cover.
	encoded map[period][]byte
}

// period is the time that a report covers.
type period struct {
	span time.Duration
	// isPast says that the report only fills the history. It then has no node, which saves time.
	isPast bool
}

func newReporter(w workload, p *proxy, level traffic.Level) *reporter {
	nodeid.SetReportLevel(p.node, level)
	return &reporter{workload: w, proxy: p, level: level, encoded: map[period][]byte{}}
}

// open learns the interval, and opens the streams of an Envoy by itself. Its logs have a connection of their own.
func (r *reporter) open(ctx context.Context, connection *grpc.ClientConn, ads grpc.ClientStream, dial func() (*grpc.ClientConn, error)) error {
	if r.level == traffic.Full {
		header, err := ads.Header()
		interval, parseErr := time.ParseDuration(strings.Join(header.Get(report.IntervalHeader), ""))
		r.stream = ads
		r.interval.Store(int64(interval))
		return cmp.Or(err, parseErr)
	}
	load, err := lrsv3.NewLoadReportingServiceClient(connection).StreamLoadStats(ctx)
	if err != nil {
		return err
	}
	sendErr := load.Send(&lrsv3.LoadStatsRequest{Node: r.proxy.node})
	response, err := load.Recv()
	r.stream = load
	r.interval.Store(int64(response.GetLoadReportingInterval().AsDuration()))
	go func() {
		for next, err := load.Recv(); err == nil; next, err = load.Recv() {
			r.interval.Store(int64(next.GetLoadReportingInterval().AsDuration()))
		}
	}()
	if err := errors.Join(sendErr, err); err != nil || len(r.failures()) == 0 {
		return err
	}
	own, err := dial()
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = own.Close() }) // It fails only if it is closed already.
	r.openLogs = func() (alsv3.AccessLogService_StreamAccessLogsClient, error) {
		return alsv3.NewAccessLogServiceClient(own).StreamAccessLogs(ctx)
	}
	return nil
}

// sendUntil reports at the interval that the server has asked for, out of step with other proxies. It returns how many
// requests it has told of.
func (r *reporter) sendUntil(ctx context.Context, end time.Time) (total uint64, err error) {
	interval := time.Duration(r.interval.Load())
	first := time.Now().Add(rand.N(interval))
	for next := first; next.Before(end) && err == nil; next = next.Add(failurePeriod) {
		time.Sleep(time.Until(next))
		var sent uint64
		if next.Sub(first)%interval == 0 {
			sent, err = r.send(ctx, period{span: interval})
		} else {
			err = r.logFailures()
		}
		total += sent
	}
	return total, err
}

// send sends the report of some time, and returns how many requests it has.
func (r *reporter) send(ctx context.Context, of period) (requests uint64, err error) {
	if r.encoded[of] == nil {
		if r.level == traffic.Full {
			r.encoded[of] = report.AsRequest(r.relayed(of.span).Encode(), true)
		} else if r.encoded[of], err = proto.Marshal(r.load(of)); err != nil {
			return 0, err
		}
	}
	var raw emptypb.Empty
	raw.ProtoReflect().SetUnknown(r.encoded[of])
	r.proxy.mu.Lock()
	defer r.proxy.mu.Unlock()
	requests = uint64(r.workload.Upstreams*r.workload.Instances) * hostRequests(of.span)
	return requests, errors.Join(context.Cause(ctx), r.stream.SendMsg(&raw), r.logFailures())
}

func hostRequests(span time.Duration) uint64 { return uint64(hostRate * span / time.Second) }

func hostAddress(service, instance int) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr(instanceIP(service, instance)), instancePort)
}

// hostErrors returns how many of the requests of some time to an instance fail.
func hostErrors(service, instance int, span time.Duration) uint64 {
	if service%failingEvery == 1 && instance == 0 {
		return uint64(span / failurePeriod)
	}
	return 0
}

// failures returns one failed request for each upstream that has them.
func (r *reporter) failures() (entries []*datav3.HTTPAccessLogEntry) {
	for position := range r.workload.Upstreams {
		service := r.workload.upstream(int(r.proxy.role), position)
		if hostErrors(service, 0, failurePeriod) == 0 {
			continue
		}
		host, took := envoyconf.IPAddress(hostAddress(service, 0)), durationpb.New(latencies[0])
		entries = append(entries, &datav3.HTTPAccessLogEntry{
			CommonProperties: &datav3.AccessLogCommon{
				DownstreamRemoteAddress: host, DownstreamLocalAddress: host, DownstreamDirectRemoteAddress: host, UpstreamRemoteAddress: host,
				UpstreamLocalAddress: host, StartTime: timestamppb.Now(), Duration: took, TimeToLastRxByte: took, TimeToFirstUpstreamTxByte: took,
				TimeToLastUpstreamTxByte: took, TimeToFirstUpstreamRxByte: took, TimeToLastUpstreamRxByte: took, TimeToFirstDownstreamTxByte: took,
				TimeToLastDownstreamTxByte: took, UpstreamCluster: serviceName(service),
				CustomTags: map[string]string{report.ListenerTag: fmt.Sprint("upstream:127.0.0.1:", 9000+position), report.ClusterTag: serviceName(service)},
			},
			Request: &datav3.HTTPRequestProperties{
				RequestMethod: corev3.RequestMethod_GET, Scheme: "http", Authority: serviceName(service), Path: "/api/orders/1234/items?page=2",
				UserAgent: "Go-http-client/1.1", RequestId: "0b6c1f2e-8a4d-4c57-9e3b-5d7a1c9f2e48",
			},
			Response: &datav3.HTTPResponseProperties{
				ResponseCode: wrapperspb.UInt32(http.StatusInternalServerError), ResponseCodeDetails: report.ViaUpstream,
			},
		})
	}
	return entries
}

func (r *reporter) failureLog() *alsv3.StreamAccessLogsMessage {
	entries := &alsv3.StreamAccessLogsMessage_HTTPAccessLogEntries{LogEntry: r.failures()}
	return &alsv3.StreamAccessLogsMessage{LogEntries: &alsv3.StreamAccessLogsMessage_HttpLogs{HttpLogs: entries}}
}

// logFailures opens a stream if the server has ended the last, as it does an idle one.
func (r *reporter) logFailures() (err error) {
	message := r.failureLog()
	if r.openLogs == nil || r.logs != nil && r.logs.Send(message) == nil {
		return nil
	}
	if r.logs, err = r.openLogs(); err != nil {
		return err
	}
	message.Identifier = &alsv3.StreamAccessLogsMessage_Identifier{Node: r.proxy.node, LogName: report.FailureLog}
	return r.logs.Send(message)
}

// relayed returns the report of a relay.
func (r *reporter) relayed(span time.Duration) *report.Report {
	var tally report.Tally
	for range span / failurePeriod {
		for entry := range report.Entries(r.failureLog()) {
			tally.AddFailure(entry, 1)
		}
	}
	whole := report.Report{HasVerdicts: true, Failures: tally.Report().Failures}
	for position := range r.workload.Upstreams {
		service := r.workload.upstream(int(r.proxy.role), position)
		cluster := report.Cluster{Name: serviceName(service), Routes: make([]report.Route, 1)}
		for instance := range r.workload.Instances {
			counts := traffic.Counts{Requests: hostRequests(span), Errors: hostErrors(service, instance, span)}
			for _, latency := range latencies {
				counts.Latency.Observe(latency, counts.Requests/uint64(len(latencies)))
			}
			cluster.Hosts = append(cluster.Hosts, report.Host{Address: hostAddress(service, instance), Counts: counts})
			cluster.Routes[0].Add(counts)
		}
		whole.Clusters = append(whole.Clusters, cluster)
	}
	return &whole
}

// load returns Envoy's own report, which has its whole node.
func (r *reporter) load(of period) *lrsv3.LoadStatsRequest {
	request, span := &lrsv3.LoadStatsRequest{}, of.span
	if !of.isPast {
		request.Node = r.proxy.node
	}
	for position := range r.workload.Upstreams {
		service := r.workload.upstream(int(r.proxy.role), position)
		locality := &endpointv3.UpstreamLocalityStats{Locality: &corev3.Locality{}}
		for instance := range r.workload.Instances {
			issued, failed := hostRequests(span), hostErrors(service, instance, span)
			locality.TotalIssuedRequests += issued
			locality.TotalSuccessfulRequests += issued - failed
			locality.TotalErrorRequests += failed
			locality.UpstreamEndpointStats = append(locality.UpstreamEndpointStats, &endpointv3.UpstreamEndpointStats{
				Address:             envoyconf.IPAddress(hostAddress(service, instance)),
				TotalIssuedRequests: issued, TotalSuccessfulRequests: issued - failed, TotalErrorRequests: failed,
			})
		}
		locality.UpstreamEndpointStats[0].TotalRequestsInProgress = 1
		request.ClusterStats = append(request.ClusterStats, &endpointv3.ClusterStats{
			ClusterName: serviceName(service), LoadReportInterval: durationpb.New(span), UpstreamLocalityStats: []*endpointv3.UpstreamLocalityStats{locality},
		})
	}
	return request
}
