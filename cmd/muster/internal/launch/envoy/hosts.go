package envoy

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"time"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/muster/muster/internal/explain"
)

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
