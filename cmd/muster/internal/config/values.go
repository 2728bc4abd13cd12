package config

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"time"

	"go.uber.org/zap/zapcore"

	"github.com/muster/muster/internal/ca"
	"github.com/muster/muster/internal/netaddr"
	"github.com/muster/muster/internal/text/choice"
)

// LogFormat is the form of Muster's own logs. The zero value acts as text.
type LogFormat string

// JSONLogs is one JSON object per line.
const JSONLogs LogFormat = "json"

// UnmarshalText reads a format.
func (f *LogFormat) UnmarshalText(text []byte) error {
	return choice.Parse(f, text, "a log format", "text", JSONLogs)
}

// BindAddress is an IP and a port that Envoy can listen on.
type BindAddress netip.AddrPort

// UnmarshalText reads IP:PORT, or :PORT for every interface.
func (b *BindAddress) UnmarshalText(text []byte) error {
	address, err := netaddr.Parse(string(text))
	ip, ok := address.IP()
	if err != nil || !ok || ip.Port() == 0 {
		return fmt.Errorf("%q is not an address to listen on: want IP:PORT or :PORT", text)
	}
	*b = BindAddress(ip)
	return nil
}

// String returns IP:PORT, or "" for the zero value.
func (b BindAddress) String() string {
	if b == (BindAddress{}) {
		return ""
	}
	return netip.AddrPort(b).String()
}

// EnvoyVersion is a version as the tags of Envoy's images have it, without the v.
type EnvoyVersion string

var envoyVersion = regexp.MustCompile(`^[0-9][\w.-]{0,63}$`)

// UnmarshalText reads a version, with or without the v.
func (v *EnvoyVersion) UnmarshalText(text []byte) error {
	version := strings.TrimPrefix(string(text), "v")
	if !envoyVersion.MatchString(version) {
		return fmt.Errorf("%q is not an Envoy version, such as 1.40.0", text)
	}
	*v = EnvoyVersion(version)
	return nil
}

// Verbosity is the level of Muster's own logs. The zero value is info.
type Verbosity zapcore.Level

// UnmarshalText reads a level. It refuses zap's levels above error, which would hide every failure.
func (v *Verbosity) UnmarshalText(text []byte) error {
	level, err := zapcore.ParseLevel(string(text))
	if err != nil || level > zapcore.ErrorLevel {
		return fmt.Errorf("%q is not a log level: want debug, info, warn or error", text)
	}
	*v = Verbosity(level)
	return nil
}

// Enabled reports whether messages of a level are logged.
func (v Verbosity) Enabled(level zapcore.Level) bool { return zapcore.Level(v).Enabled(level) }

// EnvoyAdminAddress is where Envoy's admin interface listens. The zero value leaves that to the bootstrap.
type EnvoyAdminAddress netaddr.Address

// UnmarshalText reads an address that needs no lookup.
func (e *EnvoyAdminAddress) UnmarshalText(text []byte) error {
	address, err := netaddr.Parse(string(text))
	ip, isIP := address.IP()
	if err != nil || !isIP && address.Socket == "" {
		return fmt.Errorf("%q is not an address that Envoy can listen on: want IP:PORT, :PORT or unix://PATH", text)
	}
	if isIP {
		// This keeps ":0" apart from the zero value.
		address.Host = ip.Addr().String()
	}
	*e = EnvoyAdminAddress(address)
	return nil
}

// String returns the address, or "" for the zero value.
func (e EnvoyAdminAddress) String() string {
	if e == (EnvoyAdminAddress{}) {
		return ""
	}
	return netaddr.Address(e).String()
}

// Mesh is how traffic between sidecars is protected. The zero value acts as mTLS.
type Mesh string

// PlaintextMesh is no protection at all.
const PlaintextMesh Mesh = "plaintext"

// UnmarshalText reads a mode.
func (m *Mesh) UnmarshalText(text []byte) error {
	return choice.Parse(m, text, "a mesh mode", "mtls", PlaintextMesh)
}

// TrustDomain is the host of SPIFFE names.
type TrustDomain string

// UnmarshalText reads a domain.
func (d *TrustDomain) UnmarshalText(text []byte) error {
	*d = TrustDomain(text)
	return ca.CheckDomain(string(text))
}

// LeafTTL is how long a leaf lives. The zero value leaves that to the CA.
type LeafTTL time.Duration

// UnmarshalText reads a lifetime that leaves time to renew.
func (l *LeafTTL) UnmarshalText(text []byte) error {
	ttl, err := time.ParseDuration(string(text))
	if err != nil || ttl < 2*time.Second || ttl > 365*24*time.Hour {
		return fmt.Errorf("%q is not a leaf's lifetime: want from 2s to 8760h, such as 24h", text)
	}
	*l = LeafTTL(ttl)
	return nil
}

// DrainTime bounds the wait for a stopping proxy's requests and connections. Zero means no drain.
type DrainTime time.Duration

// UnmarshalText reads a duration with its unit.
func (d *DrainTime) UnmarshalText(text []byte) error {
	duration, err := time.ParseDuration(string(text))
	if err != nil || duration < 0 || duration > 24*time.Hour {
		return fmt.Errorf("%q is not a duration from 0s to 24h, such as 20s", text)
	}
	*d = DrainTime(duration)
	return nil
}

// HostName is a DNS name, with no scheme or port.
type HostName string

var hostName = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*\.?$`)

// UnmarshalText reads a name.
func (h *HostName) UnmarshalText(text []byte) error {
	if !hostName.Match(text) {
		return fmt.Errorf("%q is not a host name: want one like muster.internal, with no scheme, port or wildcard", text)
	}
	*h = HostName(text)
	return nil
}
