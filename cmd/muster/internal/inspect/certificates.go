package inspect

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/muster/muster/internal/explain"
)

var (
	certificatesMetric = newGauge("muster_acme_certificates", "Certificates from ACME, by state.", "state")
	certificateExpiry  = newGauge("muster_acme_certificate_expiry_seconds", "Time until each issued certificate expires.",
		"gateway", "resolver", "names", "state")
)

// collectCertificates counts the certificates by state. Only those that were issued get a series of their own, so the
// resolvers' limits bound what registrations can add.
func collectCertificates(all []explain.Certificate, set func(desc *prometheus.Desc, value float64, labels ...string)) {
	counts, seen := map[explain.CertificateState]float64{}, map[[4]string]bool{}
	for _, c := range all {
		counts[c.State]++
		// A series that came twice, as one resolver's at two CAs might, would fail the scrape.
		if labels := [4]string{c.Gateway, c.Resolver, strings.Join(c.Names, ","), string(c.State)}; !c.NotAfter.IsZero() && !seen[labels] {
			seen[labels] = true
			set(certificateExpiry, time.Until(c.NotAfter).Seconds(), labels[:]...)
		}
	}
	for _, state := range explain.CertificateStates {
		set(certificatesMetric, counts[state], string(state))
	}
}
