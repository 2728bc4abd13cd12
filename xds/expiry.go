package xds

import (
	"crypto/tls"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/xds/internal/certs"
)

var expiryMetric = prometheus.NewDesc("muster_certificate_expiry_seconds",
	"Time until the first certificate of a kind expires: a proxy's leaf, an authority's signer, a gateway's own, or the xDS server's.", []string{"kind"}, nil)

// expiries reports only the kinds of certificate that are in use.
type expiries struct{ server *Server }

func (expiries) Describe(into chan<- *prometheus.Desc) { into <- expiryMetric }

func (e expiries) Collect(into chan<- prometheus.Metric) {
	state, fleets := e.server.cache.Inputs()
	byKind := map[string][]time.Time{"leaf": e.server.leaves.Expiries()}
	for _, certificate := range certs.Parse(state.Trust(mesh.Consul).Active + "\n" + state.Trust(mesh.BuiltIn).Active) {
		byKind["authority"] = append(byKind["authority"], certificate.NotAfter)
	}
	for _, f := range fleets {
		for _, certificate := range f.Certificates {
			byKind["gateway"] = append(byKind["gateway"], certificate.NotAfter)
		}
	}
	if settings := e.server.tls; settings != nil && settings.GetCertificate != nil {
		if own, err := settings.GetCertificate(&tls.ClientHelloInfo{}); err == nil && own != nil && own.Leaf != nil {
			byKind["xds"] = []time.Time{own.Leaf.NotAfter}
		}
	}
	for kind, times := range byKind {
		if len(times) > 0 {
			into <- prometheus.MustNewConstMetric(expiryMetric, prometheus.GaugeValue, time.Until(slices.MinFunc(times, time.Time.Compare)).Seconds(), kind)
		}
	}
}
