package routing

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
)

// This file has the steps and values that are about who the client is: its address, and its TLS handshake.

// MaxForwardedFor is the most entries of X-Forwarded-For that may come from a proxy which is trusted by its range. With the
// proxy's own, it is all that Envoy reads.
const MaxForwardedFor = 19

// UnknownClient stands for a client whose entry in such a header is no IP.
var UnknownClient = netip.IPv4Unspecified()

// ClientBehind returns the client that the entries of X-Forwarded-For name: the last that is no trusted proxy, or else the first.
func ClientBehind(proxies []netip.Prefix, entries []string) (client netip.Addr) {
	for _, entry := range slices.Backward(entries) {
		ip, err := netip.ParseAddr(strings.TrimSpace(entry))
		if err != nil {
			return UnknownClient
		}
		if client = ip.Unmap(); !InRanges(client, proxies) {
			break
		}
	}
	return client
}

// IPStrategy says which of a request's addresses is the client's, as Traefik's setting of that name does.
type IPStrategy struct {
	// Depth counts from the right of X-Forwarded-For as a trusted proxy sent it. It is 0 for the socket's peer, or [TrustedDepth].
	Depth int
	// Excluded, with a Depth of 0, picks the last entry of that header which is in none of these ranges.
	Excluded []netip.Prefix
	// IPv6Subnet, if it is not 0, is how many bits of an IPv6 address count.
	IPv6Subnet uint8
}

// ReadsForwarded reports whether the strategy picks an entry of X-Forwarded-For by a rule of its own.
func (s IPStrategy) ReadsForwarded() bool { return s.Depth > 0 || len(s.Excluded) > 0 }

// Pick returns the entry that such a strategy picks from the values of X-Forwarded-For. It is invalid if there is none, or if that is no IP.
func (s IPStrategy) Pick(forwardedFor []string) netip.Addr {
	entries := strings.Split(strings.Join(forwardedFor, ","), ",")
	for i, entry := range slices.Backward(entries) {
		entry = strings.TrimSpace(entry)
		ip, _ := netip.ParseAddr(entry) // It is then invalid.
		ip = ip.Unmap()
		if s.Depth == len(entries)-i || s.Depth == 0 && entry != "" && !InRanges(ip, s.Excluded) {
			return ip
		}
	}
	return netip.Addr{}
}

func (s IPStrategy) validate() error {
	if len(s.Excluded) > 0 {
		return cmp.Or(validateRanges(s.Excluded), Ensure(s.Depth == 0, "it has both a depth and excluded addresses"))
	}
	return Ensure(s.IPv6Subnet <= 128, "an IPv6 subnet has at most 128 bits")
}

// Strategy returns how the list finds the client.
func (s AllowIPs) Strategy() IPStrategy { return IPStrategy{Depth: s.Depth, Excluded: s.Excluded} }

// branches returns the case of the peers that the list turns away with a status of its own, which Envoy's RBAC cannot give.
func (s AllowIPs) branches() []branch {
	refused := ClientWithin(s.Ranges...)
	refused.Not = !s.Deny
	return []branch{{when: Match{refused}, answer: Answer{Status: s.Status}}}
}

// UseTLSOptions asks for the fleet's TLS options of some name, in the handshakes for the route's hosts.
type UseTLSOptions struct{ Name string }

// ValidateStep checks the name.
func (s UseTLSOptions) ValidateStep() error {
	return cmp.Or(Ensure(s.Name != "", "the TLS options have no name"), ValidateText("the name of the TLS options", s.Name))
}

// PassClientCertificate tells the service of the certificates that the client presented, in Traefik's headers.
type PassClientCertificate struct {
	// PEM sends the certificates themselves.
	PEM bool
	// Fields are those of [CertificateFields] that are sent.
	Fields []string
}

// CertificateFields are what a service can be told of a certificate, by Traefik's names.
var CertificateFields = []string{
	"subject.domaincomponent", "subject.country", "subject.province", "subject.locality", "subject.organization",
	"subject.organizationalunit", "subject.serialnumber", "subject.commonname",
	"issuer.domaincomponent", "issuer.country", "issuer.province", "issuer.locality", "issuer.organization",
	"issuer.serialnumber", "issuer.commonname",
	"serialnumber", "notbefore", "notafter", "sans",
}

// ValidateStep checks the fields.
func (s PassClientCertificate) ValidateStep() error {
	return each(s.Fields, func(field string) error {
		return Ensure(slices.Contains(CertificateFields, field), "%.80q is not a field of a certificate", field)
	})
}
