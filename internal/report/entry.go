package report

import (
	"cmp"
	"iter"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	datav3 "github.com/envoyproxy/go-control-plane/envoy/data/accesslog/v3"
	alsv3 "github.com/envoyproxy/go-control-plane/envoy/service/accesslog/v3"

	"github.com/muster/muster/internal/model/traffic"
)

// GRPCStatusHeader is the one header and trailer that Envoy is asked to log.
const GRPCStatusHeader = "grpc-status"

const maxStatus = 999

// Entry is what is kept of one entry of Envoy's logs: a request, or a TCP connection.
type Entry struct {
	Place
	// Host is the last one that was tried, if any.
	Host netip.AddrPort
	// End is by the proxy's clock.
	End time.Time
	// Cause is empty unless it failed. Only then is there a Sample.
	Cause  traffic.Cause
	Sample traffic.Sample
	// Counts are of this one request.
	Counts traffic.Counts
}

// Reached reports whether an instance got the request, and so has counted it.
func (e *Entry) Reached() bool { return e.Host.IsValid() && e.Counts.ConnectFailures == 0 }

// Entries yields the entries of one message of Envoy's.
func Entries(message *alsv3.StreamAccessLogsMessage) iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) {
		var entry Entry
		for _, logged := range message.GetHttpLogs().GetLogEntry() {
			if entry = httpEntry(logged); !yield(&entry) {
				return
			}
		}
		for _, logged := range message.GetTcpLogs().GetLogEntry() {
			if entry = tcpEntry(logged.GetCommonProperties()); !yield(&entry) {
				return
			}
		}
	}
}

func newEntry(common *datav3.AccessLogCommon) Entry {
	socket := common.GetUpstreamRemoteAddress().GetSocketAddress()
	ip, _ := netip.ParseAddr(socket.GetAddress())
	place := Place{common.GetCustomTags()[ListenerTag], common.GetRouteName(), common.GetCustomTags()[ClusterTag]}
	// That is how Envoy writes a value that it lacks.
	if place.Cluster == "-" {
		place.Cluster = ""
	}
	return Entry{
		Place:  place,
		Host:   netip.AddrPortFrom(ip, uint16(socket.GetPortValue())), //nolint:gosec // It is a port.
		End:    common.GetStartTime().AsTime().Add(common.GetDuration().AsDuration()),
		Counts: traffic.Counts{Requests: 1},
	}
}

func httpEntry(logged *datav3.HTTPAccessLogEntry) Entry {
	common, request, response := logged.GetCommonProperties(), logged.GetRequest(), logged.GetResponse()
	e := newEntry(common)
	if began := common.GetTimeToFirstDownstreamTxByte(); began != nil {
		e.Counts.Latency.Observe(began.AsDuration(), 1)
	}
	status, details := effectiveStatus(response), response.GetResponseCodeDetails()
	e.Cause = httpCause(status, details, common)
	if e.Cause == "" {
		return e
	}
	// A response that was cut off has the status that it began with.
	isError := status >= http.StatusInternalServerError || status < http.StatusBadRequest
	sample := traffic.Sample{Host: request.GetAuthority(), Path: request.GetPath(), Status: status, Detail: details}
	if method := request.GetRequestMethod(); method != corev3.RequestMethod_METHOD_UNSPECIFIED {
		sample.Method = method.String()
	}
	e.fail(isError, sample, common)
	return e
}

func tcpEntry(common *datav3.AccessLogCommon) Entry {
	e := newEntry(common)
	e.Cause = tcpCause(common)
	if e.Cause == "" {
		return e
	}
	isError := e.Cause.IsConnectFailure() || e.Cause == traffic.NoInstance || e.Cause == traffic.Overloaded
	detail := cmp.Or(common.GetDownstreamTransportFailureReason(), common.GetUpstreamTransportFailureReason(),
		common.GetConnectionTerminationDetails())
	e.fail(isError, traffic.Sample{Host: common.GetTlsProperties().GetTlsSniHostname(), Detail: detail}, common)
	return e
}

// fail completes an entry that has a cause.
func (e *Entry) fail(isError bool, sample traffic.Sample, common *datav3.AccessLogCommon) {
	if isError {
		e.Counts.Errors = 1
	}
	if isError && e.Cause.IsConnectFailure() {
		e.Counts.ConnectFailures = 1
	}
	if e.Host.IsValid() {
		sample.Instance = e.Host.String()
	}
	sample.Peer = peerOf(common.GetTlsProperties().GetPeerCertificateProperties())
	e.Sample = Redacted(sample)
}

// peerOf returns the service that a mesh certificate is for, as people write its name. Its URI has /ns/NAMESPACE and /svc/NAME.
func peerOf(certificate *datav3.TLSProperties_CertificateProperties) string {
	for _, name := range certificate.GetSubjectAltName() {
		rest, isSPIFFE := strings.CutPrefix(name.GetUri(), "spiffe://")
		_, rest, _ = strings.Cut(rest, "/ns/")
		namespace, _, _ := strings.Cut(rest, "/")
		_, service, found := strings.Cut(rest, "/svc/")
		if !isSPIFFE || !found {
			continue
		}
		if namespace != "default" {
			service = namespace + "/" + service
		}
		unescaped, _ := url.PathUnescape(service)
		return unescaped
	}
	return ""
}

// grpcStatuses are the HTTP statuses that Envoy takes gRPC's codes for, where it counts errors.
var grpcStatuses = [...]int{200, 499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 501, 500, 503, 500, 401}

// effectiveStatus returns a response's status, or for gRPC, whose failures are all 200, the like of its code.
func effectiveStatus(response *datav3.HTTPResponseProperties) int {
	status := int(min(response.GetResponseCode().GetValue(), maxStatus))
	text := cmp.Or(response.GetResponseTrailers()[GRPCStatusHeader], response.GetResponseHeaders()[GRPCStatusHeader])
	if status != http.StatusOK || text == "" {
		return status
	}
	if code, err := strconv.Atoi(text); err == nil && code >= 0 && code < len(grpcStatuses) {
		return grpcStatuses[code]
	}
	return status
}
