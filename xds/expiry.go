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
	"Time until the first certificate of a kind expires: a proxy's leaf, an authority's signer, a gateway's own, or the xDS server's.",
	[]string{"kind"}, nil)

// expiries collects expiryMetric. It reports only the kinds of certificate that are in use.
type expiries struct{ server *Server }

func (expiries) Describe(into chan<- *prometheus.Desc) { into <- expiryMetric }

func (e expiries) Collect(into chan<- prometheus.Metric) {
	state, gatewayCertificates := e.server.cache.Inputs()
	byKind := map[string][]time.Time{"leaf": e.server.leaves.Expiries()}
	for _, certificate := range certs.Parse(state.Trust(mesh.Consul).Active + "\n" + state.Trust(mesh.BuiltIn).Active) {
		byKind["authority"] = append(byKind["authority"], certificate.NotAfter)
	}
	for _, certificate := range gatewayCertificates {
		byKind["gateway"] = append(byKind["gateway"], certificate.NotAfter)
	}
	for _, own := range serverCertificates(e.server.tls) {
		if own.Leaf != nil {
			byKind["xds"] = append(byKind["xds"], own.Leaf.NotAfter)
		}
	}
	for kind, times := range byKind {
		if len(times) > 0 {
			left := time.Until(slices.MinFunc(times, time.Time.Compare))
			into <- prometheus.MustNewConstMetric(expiryMetric, prometheus.GaugeValue, left.Seconds(), kind)
		}
	}
}

// serverCertificates returns those that a TLS configuration, which may be nil, has for a client that names no server.
func serverCertificates(settings *tls.Config) []tls.Certificate {
	if settings == nil {
		return nil
	}
	if settings.GetCertificate != nil {
		if own, err := settings.GetCertificate(&tls.ClientHelloInfo{}); err == nil && own != nil {
			return []tls.Certificate{*own}
		}
	}
	return settings.Certificates
}
