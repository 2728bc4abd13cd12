package reports

import (
	"cmp"
	"hash/maphash"
	"math"
	"net/netip"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/model/traffic"
	"github.com/muster/muster/internal/report"
)

// loadRequest is a LoadStatsRequest. Envoy puts its whole node in each, which is most of it, and is read only once.
type loadRequest struct {
	wantsNode bool
	node      *corev3.Node
	// stats is the encoded request without its node.
	stats string
}

// DecodeWire implements [ads.WireDecoder].
func (r *loadRequest) DecodeWire(encoded []byte) error {
	node, encoded, err := cutFirstField(encoded)
	if err != nil {
		return err
	}
	if len(encoded) > report.MaxBytes || len(node) > report.MaxBytes {
		return errTooLarge
	}
	r.stats = string(encoded)
	if r.wantsNode {
		r.node, err = decodeNode(node)
	}
	return err
}

var errTooLarge = auth.LimitExceeded("a report is larger than the limit of %d MiB", report.MaxBytes>>20)

// decode reads the ClusterStats of a LoadStatsRequest as a report. Its routes have only the attempts that reached an
// instance, since the log of failures tells of the others, and once for each request.
func (l *loadStream) decode(into *report.Report, encoded string) error {
	const clusterStats, clusterName, localityStats, endpointStats = 2, 1, 2, 7
	*into = report.Report{Clusters: into.Clusters[:0]}
	var open []openRequests
	items, failing := 0, false
	for stats := range fieldsNumbered(encoded, clusterStats) {
		into.Clusters = slices.Grow(into.Clusters, 1)[:len(into.Clusters)+1]
		cluster := &into.Clusters[len(into.Clusters)-1]
		*cluster = report.Cluster{Hosts: cluster.Hosts[:0], Routes: cluster.Routes[:0]}
		for text := range fieldsNumbered(stats, clusterName) {
			cluster.Name = text
			break
		}
		var reached traffic.Counts
		for locality := range fieldsNumbered(stats, localityStats) {
			for endpoint := range fieldsNumbered(locality, endpointStats) {
				if items++; items > report.MaxItems {
					return errTooLarge
				}
				load := readEndpoint(endpoint)
				if load.open > 0 {
					open = append(open, openRequests{hashOfHost(cluster.Name, load.encodedAddress), uint32(load.open)}) //nolint:gosec // It is clamped.
				}
				var unreached uint64
				if load.failed > 0 {
					failing = true
					unreached = report.UnreachedAttempts(load.begun, load.succeeded, load.failed, l.openAt(hashOfHost(cluster.Name, load.encodedAddress)))
				}
				counts := traffic.Counts{Requests: load.begun + unreached, Errors: load.failed, ConnectFailures: unreached}
				cluster.Hosts = append(cluster.Hosts, report.Host{Address: load.address, Counts: counts})
				reached.Requests, reached.Errors = reached.Requests+load.begun, reached.Errors+load.failed-unreached
			}
		}
		if reached.Requests+reached.Errors > 0 {
			cluster.Routes = append(cluster.Routes, report.Route{Counts: reached})
		}
		if items++; items > report.MaxItems {
			return errTooLarge
		}
	}
	slices.SortFunc(open, func(a, b openRequests) int { return cmp.Compare(a.host, b.host) })
	l.open = open
	l.noteFailing(failing)
	return nil
}

func hashOfHost(cluster, address string) uint32 {
	return uint32(maphash.String(seed, cluster) + maphash.String(seed, address)) //nolint:gosec // A hash.
}

func (l *loadStream) openAt(host uint32) uint64 {
	i, found := slices.BinarySearchFunc(l.open, host, func(o openRequests, host uint32) int { return cmp.Compare(o.host, host) })
	if !found {
		return 0
	}
	return uint64(l.open[i].count)
}

// endpointLoad is an UpstreamEndpointStats.
type endpointLoad struct {
	encodedAddress                 string
	address                        netip.AddrPort
	begun, succeeded, failed, open uint64
}

func readEndpoint(encoded string) (load endpointLoad) {
	const address, succeeded, inProgress, failed, issued = 1, 2, 3, 4, 7
	for f := range fields(encoded) {
		switch count := min(f.number, math.MaxUint32); f.id {
		case address:
			load.encodedAddress, load.address = f.text, readAddress(f.text)
		case succeeded:
			load.succeeded = count
		case inProgress:
			load.open = count
		case failed:
			load.failed = count
		case issued:
			load.begun = count
		}
	}
	return load
}

func readAddress(encoded string) netip.AddrPort {
	const socketAddress, ipField, portField = 1, 2, 3
	var ip netip.Addr
	var port uint16
	for socket := range fieldsNumbered(encoded, socketAddress) {
		for f := range fields(socket) {
			switch f.id {
			case ipField:
				ip, _ = netip.ParseAddr(f.text) // What is not one matches no instance.
			case portField:
				port = uint16(f.number) //nolint:gosec // It is a port.
			}
		}
	}
	return netip.AddrPortFrom(ip, port)
}
