package fleet

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/internal/text/choice"
)

// DefaultTLSOptions is the name of the options that apply where no others are named.
const DefaultTLSOptions = "default"

// TLSOptions are the settings of a handshake, which listeners and routes ask for by name.
type TLSOptions struct {
	Name string
	TLSSettings
	// ClientCAs has, as PEM, the authorities that verify clients.
	ClientCAs File
	// Fault, unless it is empty, says why the options cannot be used. The routes that need them refuse their traffic.
	Fault string
}

// TLSSettings are the part of [TLSOptions] that is in no file. The zero value is Envoy's defaults, with HTTP/2 and HTTP/1.1.
// Its yaml tags are the keys of the configuration file, and its values may also be spelt as Traefik spells them.
type TLSSettings struct {
	MinVersion   TLSVersion    `yaml:"min_version"`
	MaxVersion   TLSVersion    `yaml:"max_version"`
	CipherSuites []CipherSuite `yaml:"cipher_suites"`
	Curves       []Curve       `yaml:"curves"`
	ALPN         []string      `yaml:"alpn"`
	// StrictSNI closes a connection whose server name no certificate has.
	StrictSNI             bool       `yaml:"strict_sni"`
	DisableSessionTickets bool       `yaml:"disable_session_tickets"`
	ClientAuth            ClientAuth `yaml:"client_auth"`
}

// Check completes the options' settings, given their ClientCAs, and fails if Envoy would not take them.
func (o *TLSOptions) Check() error { return o.Complete(o.ClientCAs.Content != "") }

// Complete fills in the default of ClientAuth, which depends on whether there are CAs, and checks the settings against each other.
func (s *TLSSettings) Complete(hasCAs bool) error {
	if hasCAs {
		s.ClientAuth = cmp.Or(s.ClientAuth, RequireVerified)
	}
	isBadProtocol := func(name string) bool { return name == "" || len(name) > 255 || strings.Contains(name, ",") }
	switch least, _ := s.Versions(); {
	case s.ClientAuth.Verifies() && !hasCAs:
		return errors.New("it verifies clients' certificates, and has no CA to do so with")
	case s.MaxVersion != 0 && s.MinVersion > s.MaxVersion:
		return errors.New("its minimum version is above its maximum")
	case slices.ContainsFunc(s.ALPN, isBadProtocol):
		return errors.New("an ALPN protocol is empty, too long, or has a comma")
	case len(s.CipherSuites) > 0 && len(s.EnvoyCipherSuites()) == 0 && least < tls.VersionTLS13 &&
		!slices.ContainsFunc(s.CipherSuites, CipherSuite.isForTLS13):
		return errors.New("none of its cipher suites is one that Envoy has")
	}
	return nil
}

// Versions returns the lowest and the highest version that a client may speak, as package tls numbers them.
func (s TLSSettings) Versions() (least, most uint16) {
	most = uint16(cmp.Or(s.MaxVersion, tls.VersionTLS13))
	least = uint16(cmp.Or(s.MinVersion, TLSVersion(min(most, tls.VersionTLS12))))
	// A list with no suite for the earlier versions leaves nothing to speak them with.
	if most == tls.VersionTLS13 && len(s.EnvoyCipherSuites()) == 0 && slices.ContainsFunc(s.CipherSuites, CipherSuite.isForTLS13) {
		least = most
	}
	return least, most
}

// EnvoyCipherSuites returns the names of those suites that Envoy has and lets one choose. Those of TLS 1.3 are always on.
func (s TLSSettings) EnvoyCipherSuites() (names []string) {
	for _, suite := range s.CipherSuites {
		name := tls.CipherSuiteName(uint16(suite))
		if strings.Contains(name, "_WITH_") && !strings.Contains(name, "_RC4_") && !strings.Contains(name, "_3DES_") && !strings.HasSuffix(name, "_CBC_SHA256") {
			names = append(names, name)
		}
	}
	return names
}

// TLSVersion is a version as package tls numbers it.
type TLSVersion uint16

// UnmarshalText reads 1.2, or VersionTLS12.
func (v *TLSVersion) UnmarshalText(text []byte) error {
	for minor := range TLSVersion(4) {
		if string(text) == fmt.Sprint("1.", minor) || strings.EqualFold(string(text), fmt.Sprint("VersionTLS1", minor)) {
			*v = tls.VersionTLS10 + minor
			return nil
		}
	}
	return fmt.Errorf("%s is not a version of TLS: want 1.0, 1.1, 1.2 or 1.3", choice.Quote(string(text)))
}

// CipherSuite is a suite as package tls numbers it.
type CipherSuite uint16

// UnmarshalText reads the name that IANA gives a suite.
func (c *CipherSuite) UnmarshalText(text []byte) error {
	name := strings.ToUpper(string(text))
	// This is a client's signal and no suite. Traefik takes it, and many of its users list it.
	if name == "TLS_FALLBACK_SCSV" {
		*c = CipherSuite(tls.TLS_FALLBACK_SCSV)
		return nil
	}
	for _, suite := range slices.Concat(tls.CipherSuites(), tls.InsecureCipherSuites()) {
		// Go's older name for a ChaCha20 suite lacks the hash.
		if suite.Name == name || strings.HasSuffix(name, "_POLY1305") && suite.Name == name+"_SHA256" {
			*c = CipherSuite(suite.ID)
			return nil
		}
	}
	return fmt.Errorf("%s is not a cipher suite: want a name such as TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", choice.Quote(string(text)))
}

func (c CipherSuite) isForTLS13() bool {
	return uint16(c) >= tls.TLS_AES_128_GCM_SHA256 && uint16(c) <= tls.TLS_CHACHA20_POLY1305_SHA256
}

// Curve is a group for key exchange, by Envoy's name for it.
type Curve string

var curveAliases = map[string]string{
	"curvep256": "P-256", "curvep384": "P-384", "curvep521": "P-521", "secp256r1": "P-256", "secp384r1": "P-384", "secp521r1": "P-521",
}

// UnmarshalText reads Envoy's name, Go's or IANA's.
func (c *Curve) UnmarshalText(text []byte) error {
	name := cmp.Or(curveAliases[strings.ToLower(string(text))], string(text))
	return choice.Parse(c, []byte(name), "a curve", "X25519MLKEM768", "X25519", "P-256", "P-384", "P-521")
}

// ClientAuth is what a handshake asks of a client's certificate. The zero value acts as [NoClientAuth].
type ClientAuth string

// The choices.
const (
	NoClientAuth ClientAuth = "none"
	// RequestAny and RequireAny take a certificate without verifying it.
	RequestAny      ClientAuth = "request"
	RequireAny      ClientAuth = "require_any"
	VerifyIfGiven   ClientAuth = "verify_if_given"
	RequireVerified ClientAuth = "require"
)

var clientAuthAliases = map[string]ClientAuth{
	"noclientcert": NoClientAuth, "requestclientcert": RequestAny, "requireanyclientcert": RequireAny,
	"verifyclientcertifgiven": VerifyIfGiven, "requireandverifyclientcert": RequireVerified,
}

// UnmarshalText reads a choice by Muster's name or Go's.
func (a *ClientAuth) UnmarshalText(text []byte) error {
	name := cmp.Or(string(clientAuthAliases[strings.ToLower(string(text))]), string(text))
	return choice.Parse(a, []byte(name), "a demand on clients", RequireVerified, VerifyIfGiven, RequestAny, RequireAny, NoClientAuth)
}

// Asks reports whether the client is asked for a certificate.
func (a ClientAuth) Asks() bool { return a != "" && a != NoClientAuth }

// Requires reports whether a client without a certificate is turned away.
func (a ClientAuth) Requires() bool { return a == RequireAny || a == RequireVerified }

// Verifies reports whether a certificate must be signed by one of the CAs.
func (a ClientAuth) Verifies() bool { return a == VerifyIfGiven || a == RequireVerified }
