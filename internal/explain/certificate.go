package explain

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/problem"
)

// Certificate is the state of one that a fleet gets by ACME.
type Certificate struct {
	Gateway  string           `json:"gateway"`
	Resolver string           `json:"resolver"`
	Names    []string         `json:"names"`
	State    CertificateState `json:"state"`
	// Account is the thumbprint of the public key of the account that orders it.
	Account string `json:"account,omitempty"`
	// Reason says why the state is not valid.
	Reason string `json:"reason,omitempty"`
	// Usable says that gateways have it, and that it has not expired.
	Usable   bool      `json:"usable"`
	NotAfter time.Time `json:"not_after,omitzero"`
	RenewAt  time.Time `json:"renew_at,omitzero"`
	// RetryAt is when the next order follows one that failed.
	RetryAt time.Time `json:"retry_at,omitzero"`
}

// CertificateState is how far a certificate has got.
type CertificateState string

// The states.
const (
	// CertificatePending has yet to be issued, and CertificateRenewing is due.
	CertificatePending  CertificateState = "pending"
	CertificateValid    CertificateState = "valid"
	CertificateRenewing CertificateState = "renewing"
	// CertificateFailing is either of those, with a problem.
	CertificateFailing CertificateState = "failing"
	// CertificateUnused is served until it expires.
	CertificateUnused CertificateState = "unused"
)

// CertificateStates lists the states, the most urgent first.
var CertificateStates = []CertificateState{CertificateFailing, CertificatePending, CertificateRenewing, CertificateValid, CertificateUnused}

// noteCertificate adds the certificate that ACME has, or is to get, for an HTTPS request. Without a usable one, no client gets as
// far as a route. gateway is empty if the request reaches none.
func (ex *explainer) noteCertificate(m *message, gateway string) {
	var found *Certificate
	for _, c := range ex.Certificates {
		isAsked := slices.ContainsFunc(ex.fleets, func(f Fleet) bool { return f.Name == c.Gateway && (gateway == "" || gateway == f.Name) })
		if m.isTLS() && isAsked && fleet.Covers(c.Names, m.host()) && (found == nil || !found.Usable && c.Usable) {
			found = &c
		}
	}
	if found == nil || found.State == CertificateUnused {
		return
	}
	ex.answer.Certificate = found
	if found.State == CertificateFailing {
		ex.subjects[problem.Gateway(found.Gateway)] = true
	}
	about := fmt.Sprintf("The certificate for %s from resolver %s", strings.Join(found.Names, ", "), found.Resolver)
	switch until := found.NotAfter.UTC().Format(time.RFC3339); {
	case !found.Usable:
		ex.answer.Flows, ex.answer.State = false, StateFailing
		ex.answer.Summary += fmt.Sprintf(" There is no valid certificate for %s: %s.", m.host(), found.Reason)
	case found.State == CertificateValid:
		ex.note("%s is valid until %s, and is renewed at %s.", about, until, found.RenewAt.UTC().Format(time.RFC3339))
	default:
		ex.note("%s is valid until %s, and its renewal is due: %s.", about, until, found.Reason)
	}
}
