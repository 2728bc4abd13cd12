package envoy

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"time"

	"github.com/muster/muster/internal/explain"
)

// clustersPage is the part of envoy.admin.v3.Clusters that is about health.
type clustersPage struct {
	Clusters []struct {
		Name  string `json:"name"`
		Hosts []struct {
			Address struct {
				Socket struct {
					IP   string `json:"address"`
					Port uint16 `json:"port_value"`
				} `json:"socket_address"`
			} `json:"address"`
			Health hostHealth `json:"health_status"`
		} `json:"host_statuses"`
	} `json:"cluster_statuses"`
}

type hostHealth struct {
	Failed   bool `json:"failed_active_health_check"`
	TimedOut bool `json:"active_hc_timeout"`
	Pending  bool `json:"pending_active_hc"`
	Ejected  bool `json:"failed_outlier_check"`
}

// Opinions asks the Envoy whose admin interface is at an address what it thinks of its hosts.
func Opinions(ctx context.Context, address string) (explain.Opinions, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	body, err := adminInterface(address).call(ctx, http.MethodGet, "/clusters?format=json")
	if err != nil {
		return nil, fmt.Errorf("no Envoy answers at %s: %w", address, err)
	}
	var page clustersPage
	if err := json.Unmarshal([]byte(body), &page); err != nil {
		return nil, fmt.Errorf("%s does not answer like Envoy's admin interface: %w", address, err)
	}
	opinions := explain.Opinions{}
	for _, cluster := range page.Clusters {
		opinions[cluster.Name] = map[string]explain.Verdict{}
		for _, host := range cluster.Hosts {
			if ip, err := netip.ParseAddr(host.Address.Socket.IP); err == nil {
				opinions[cluster.Name][netip.AddrPortFrom(ip, host.Address.Socket.Port).String()] = host.Health.verdict()
			}
		}
	}
	return opinions, nil
}

func (h hostHealth) verdict() explain.Verdict {
	switch {
	case h.Pending:
		return explain.Verdict{Reason: "awaits its first check"}
	case h.Failed && h.TimedOut:
		return explain.Verdict{Reason: "its check times out"}
	case h.Failed:
		return explain.Verdict{Reason: "fails its check"}
	case h.Ejected:
		return explain.Verdict{Reason: "ejected after failed requests"}
	}
	return explain.Verdict{Usable: true, Reason: "in use"}
}
