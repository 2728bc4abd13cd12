package translate

import (
	"testing"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/testutil/testfill"
)

// These names are released: never change one.
func TestVariantsKeepTheirNames(t *testing.T) {
	for want, upstream := range map[string]routing.Upstream{
		"":             {},
		"0146d14c86e6": {Protocol: catalog.GRPC},
		"878a7333d2ce": {
			Protocol: catalog.HTTP2, TLS: routing.UpstreamTLS{Enabled: true, ServerName: "api.test"}, HostIsAddress: true, ProxyProtocol: 2,
			Balance: routing.Maglev, ConnectTimeout: 1500 * time.Millisecond, Limits: catalog.Limits{Connections: 1, PendingRequests: 2, Requests: 3},
			Ejection: routing.Ejection{Consecutive: 4, Percent: 5, NetworkOnly: true, For: time.Minute},
			Check: routing.Check{
				Type: routing.HTTPCheck, Path: "/ok", Interval: 6 * time.Second, Timeout: time.Second, Elsewhere: true, TLS: routing.CheckOverTLS,
				Host: "h.test", Method: "HEAD", Headers: "A: b", Status: 204,
			},
		},
	} {
		if got := VariantOf(upstream); got != want {
			t.Errorf("%+v is named %q, want %q", upstream, got, want)
		}
	}
}

func TestEverySettingIsInAVariantsName(t *testing.T) {
	testfill.CheckEqual(t, func(a, b *routing.Upstream) bool { return VariantOf(*a) == VariantOf(*b) })
}
