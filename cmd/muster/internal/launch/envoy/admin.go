package envoy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/netaddr"
)

// adminInterface is the address, as a bootstrap has it, of a running Envoy's admin interface.
type adminInterface string

func (a adminInterface) startDrain(ctx context.Context) error {
	// The first makes each HTTP answer the last on its connection. The second cuts no connection.
	for _, path := range []string{"/healthcheck/fail", "/drain_listeners?inboundonly"} {
		if _, err := a.call(ctx, http.MethodPost, path); err != nil {
			return err
		}
	}
	return nil
}

const loadStats = `^(http|listener)\..*\.downstream_(cx_active|cx_total|rq_active|rq_total|cx_tx_bytes_buffered)$`

func (a adminInterface) load(ctx context.Context) (load, error) {
	stats, err := a.call(ctx, http.MethodGet, "/stats?filter="+url.QueryEscape(loadStats))
	if err != nil {
		return load{}, err
	}
	return parseLoad(stats)
}

var (
	// perThread matches the counts that a listener repeats for each thread.
	perThread = regexp.MustCompile(`^listener\..*\.(worker_\d+|main_thread)\.`)
	// ownPages matches the counts of the admin interface and of the listeners that show its pages.
	ownPages = regexp.MustCompile(`^http\.(admin|muster_(ready|metrics|prometheus|stats))\.`)
)

// parseLoad sums up Envoy's statistics. It finds the TCP connections by subtraction, since Envoy has no gauge of them:
// they are those of the listeners that no HTTP connection manager has.
func parseLoad(stats string) (l load, err error) {
	// The request for the statistics shows in these two.
	if !strings.Contains(stats, "http.admin.downstream_rq_active:") || !strings.Contains(stats, "listener.admin.downstream_cx_active:") {
		return l, errors.New("the statistics of connections and requests are turned off")
	}
	for line := range strings.Lines(stats) {
		name, text, _ := strings.Cut(strings.TrimSpace(line), ": ")
		value, err := strconv.Atoi(text)
		if err != nil || perThread.MatchString(name) {
			continue
		}
		sign := 1
		if strings.HasPrefix(name, "http.") {
			sign = -1
		}
		switch kind := name[strings.LastIndex(name, ".")+1:]; {
		case kind == "downstream_cx_active":
			l.tcpConnections += sign * value
		case kind == "downstream_cx_total":
			l.arrivals += sign * value
		case ownPages.MatchString(name):
		case kind == "downstream_rq_active":
			l.requests += value
		case kind == "downstream_rq_total":
			l.arrivals += value
		case kind == "downstream_cx_tx_bytes_buffered":
			l.unsent += value
		}
	}
	return l, nil
}

// call makes one request, and returns the body of a 200.
func (a adminInterface) call(ctx context.Context, method, path string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://envoy"+path, nil)
	if err != nil {
		return "", err
	}
	transport := &http.Transport{DialContext: a.dial, DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return "", fmt.Errorf("admin interface: %w", err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("admin interface: %s answers %s", request.URL.Path, response.Status)
	}
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func (a adminInterface) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	address, err := netaddr.Parse(string(a))
	if err != nil {
		return nil, err
	}
	if address.Socket == "" && address.Port == 0 {
		return nil, errors.New("its port is not known, since --envoy-admin-addr has port 0")
	}
	network, target := address.DialableOnEnvoy().Network()
	return new(net.Dialer).DialContext(ctx, network, target)
}

// Verdicts asks the Envoy whose admin interface is at an address what it thinks of its hosts.
func Verdicts(ctx context.Context, address string) (explain.Verdicts, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	body, err := adminInterface(address).call(ctx, http.MethodGet, "/clusters?format=json")
	if err != nil {
		return nil, fmt.Errorf("no Envoy answers at %s: %w", address, err)
	}
	var page adminv3.Clusters
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal([]byte(body), &page); err != nil {
		return nil, fmt.Errorf("%s does not answer like Envoy's admin interface: %w", address, err)
	}
	verdicts := explain.Verdicts{}
	for _, cluster := range page.GetClusterStatuses() {
		hosts := map[string]explain.Verdict{}
		for _, host := range cluster.GetHostStatuses() {
			socket := host.GetAddress().GetSocketAddress()
			if at, err := netip.ParseAddrPort(net.JoinHostPort(socket.GetAddress(), fmt.Sprint(socket.GetPortValue()))); err == nil {
				hosts[at.String()] = verdictOf(host.GetHealthStatus())
			}
		}
		verdicts[cluster.GetName()] = hosts
	}
	return verdicts, nil
}

func verdictOf(health *adminv3.HostHealthStatus) explain.Verdict {
	switch {
	case health.GetPendingActiveHc():
		return explain.Verdict{Reason: "awaits its first check"}
	case health.GetFailedActiveHealthCheck() && health.GetActiveHcTimeout():
		return explain.Verdict{Reason: "its check times out"}
	case health.GetFailedActiveHealthCheck():
		return explain.Verdict{Reason: "fails its check"}
	case health.GetFailedOutlierCheck():
		return explain.Verdict{Reason: "ejected after failed requests"}
	}
	return explain.Verdict{Usable: true, Reason: "in use"}
}
