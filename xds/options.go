package xds

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/options"
	"github.com/muster/muster/internal/options/pacing"
	"github.com/muster/muster/xds/internal/translate/gateway"
)

// Options configure a [Server]. The zero value serves sidecars and gRPC clients, in plain text, to whoever asks,
// but sends private keys only to clients on loopback or a Unix socket. Others get theirs with both Auth and TLS.
type Options struct {
	// Gateways are fleets that never change and read only Muster's own tags. Others go in watch.Rules,
	// where one takes the place of a fleet of the same name here.
	Gateways []Gateway
	// TLS is for the listeners that are passed to [Server.Serve], but for Unix sockets. It needs a certificate.
	TLS *tls.Config
	// Auth, if set, makes each client present a credential.
	Auth *Auth
	// TrustNetwork sends private keys to every client that is served, even without Auth or TLS.
	TrustNetwork bool
	// Streams limits how many streams are open, and for how long.
	Streams StreamLimits
	// NoReports asks proxies for no reports of their traffic, which only Muster's own command can show.
	NoReports bool
	Logger    *zap.Logger
	// Metrics is where the server registers its metrics, if anywhere.
	Metrics prometheus.Registerer
}

type (
	// Gateway is a fleet of Envoys that share one configuration.
	Gateway = options.Gateway
	// GatewayListener is a port on which a fleet speaks HTTP or HTTPS.
	GatewayListener = options.GatewayListener
	// GatewayCertificate is a certificate of a fleet's HTTPS listeners.
	GatewayCertificate = options.GatewayCertificate
	// Auth says who may connect to a server, and what each may fetch.
	Auth = options.Auth
	// Credential is a token or a client certificate, and the proxies that its holder may be.
	Credential = options.Credential
	// StreamLimits are how fast a server takes streams on, how long it keeps them, and how it lets them go.
	StreamLimits = pacing.Settings
)

func (o Options) check() error {
	switch {
	case o.TLS != nil && len(o.TLS.Certificates) == 0 && o.TLS.GetCertificate == nil:
		return errors.New("TLS needs Certificates or GetCertificate")
	case o.TLS == nil && o.Auth != nil && len(o.Auth.ClientCAs) > 0:
		return errors.New("client CAs have no effect without TLS")
	case o.Streams.MaxAge < 0 || o.Streams.ShutdownTime < 0:
		return errors.New("a limit on streams is negative")
	}
	return nil
}

// forGRPC returns a copy of a TLS configuration, which may be nil, that offers HTTP/2. If clients are to be asked
// for certificates, the handshake takes any: they are judged with the other credentials, and again when those change.
func forGRPC(given *tls.Config, askForCertificates bool) *tls.Config {
	settings := given.Clone()
	if settings == nil {
		return nil
	}
	if !slices.Contains(settings.NextProtos, "h2") {
		settings.NextProtos = append(slices.Clip(settings.NextProtos), "h2")
	}
	if askForCertificates {
		settings.ClientAuth = max(settings.ClientAuth, tls.RequestClientCert)
	}
	return settings
}

// fixedFleets checks and converts the gateways of a server's options.
func fixedFleets(gateways []Gateway) (fleet.Set, error) {
	set, err := options.Fleets(gateways)
	if err != nil {
		return set, err
	}
	for i, f := range set.Fleets {
		if len(gateways[i].Dialects) > 0 {
			return set, fmt.Errorf("gateway %q has dialects, which only a watcher reads: list it in watch.Rules.Gateways", f.Name)
		}
		for _, patch := range f.Patches {
			if err := cmp.Or(gateway.CheckPatch(patch), gateway.CheckPatchTarget(f, patch)); err != nil {
				return set, fmt.Errorf("%s: %w", patch.Origin, err)
			}
		}
	}
	return set, nil
}
