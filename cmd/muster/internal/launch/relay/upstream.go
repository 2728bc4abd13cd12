package relay

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"math"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"

	"github.com/muster/muster/internal/envoyconf/bootstrap"
	"github.com/muster/muster/internal/envoyconf/xdstoken"
	"github.com/muster/muster/internal/files/secretfile"
	"github.com/muster/muster/internal/netaddr"
)

const connectTimeout = 5 * time.Second

// Upstream is the servers, and what proves a proxy to them. Its files are read for each stream.
type Upstream struct {
	Servers []netaddr.Address
	TLS     bootstrap.TLS
	// Token may be nil.
	Token secretfile.TokenSource
	// TokenOptional leaves the token out, and does not fail, where it would travel in plain text.
	TokenOptional bool
}

// CheckPrivate fails if a token would leave this machine in plain text.
func (u Upstream) CheckPrivate() error {
	for _, server := range u.Servers {
		if u.TLS.CAFile == "" && !server.Dialable().IsLocal() {
			return fmt.Errorf("the token would reach %s in plain text: pass --xds-ca", server)
		}
	}
	return nil
}

// CheckFiles fails if the files for TLS cannot be used now.
func (u Upstream) CheckFiles() error {
	_, err := u.readTLS()
	return err
}

// readTLS reads the files for TLS. It returns nil for plain text.
func (u Upstream) readTLS() (config *tls.Config, err error) {
	if u.TLS.CAFile == "" {
		return config, nil
	}
	config = &tls.Config{MinVersion: tls.VersionTLS12}
	if err := secretfile.LoadClientTLS(config, u.TLS.CAFile, u.TLS.CertFile, u.TLS.KeyFile); err != nil {
		return nil, fmt.Errorf("TLS for xDS: %w", err)
	}
	if pairs := config.Certificates; len(pairs) > 0 {
		// Go would withhold one from a CA that the server does not list, and the refusal would mislead.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pairs[0], nil }
	}
	return config, nil
}

// withToken adds the current token to a stream's metadata, unless it would travel in plain text.
func (u Upstream) withToken(ctx context.Context) (context.Context, error) {
	exposed := u.CheckPrivate()
	if u.Token == nil || exposed != nil && u.TokenOptional {
		return ctx, nil
	}
	current, err := u.Token()
	if err = cmp.Or(err, exposed); err != nil {
		return nil, err
	}
	return metadata.AppendToOutgoingContext(ctx, xdstoken.Header, current), nil
}

// serverName is the name that a server's certificate must have.
func (u Upstream) serverName(server netaddr.Address) string {
	return cmp.Or(u.TLS.ServerName, server.Dialable().Host, "muster")
}

// resolve returns the addresses behind one listed server.
func resolve(ctx context.Context, server netaddr.Address) (addresses []netaddr.Address, err error) {
	if server.Socket != "" {
		return []netaddr.Address{server}, nil
	}
	// That covers localhost, which passes for loopback and so must not be left to a resolver.
	if ip, fixed := server.IP(); fixed {
		return []netaddr.Address{{Host: ip.Addr().String(), Port: server.Port}}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	hosts, err := net.DefaultResolver.LookupHost(ctx, server.Host)
	for _, host := range hosts {
		addresses = append(addresses, netaddr.Address{Host: host, Port: server.Port})
	}
	return addresses, err
}

// openAt connects to one address, and starts a stream there. The server's certificate must have the name.
func openAt(
	ctx context.Context, address netaddr.Address, name string, secure *tls.Config, method string,
) (grpc.ClientStream, *grpc.ClientConn, error) {
	transport := insecure.NewCredentials()
	if secure != nil && address.Socket == "" {
		transport = credentials.NewTLS(secure)
	}
	connection, err := grpc.NewClient("passthrough:///muster",
		// gRPC verifies the certificate against this.
		grpc.WithAuthority(net.JoinHostPort(name, fmt.Sprint(address.Port))),
		grpc.WithTransportCredentials(transport),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			network, target := address.Network()
			return new(net.Dialer).DialContext(ctx, network, target)
		}),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: connectTimeout}),
		// Pings find a server that vanished without closing the connection.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 15 * time.Second, Timeout: 10 * time.Second}),
	)
	if err != nil {
		return nil, nil, err
	}
	stream, err := connection.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method,
		grpc.ForceCodecV2(rawCodec{}), grpc.MaxCallRecvMsgSize(math.MaxInt32))
	if err != nil {
		_ = connection.Close()
		return nil, nil, err
	}
	return stream, connection, nil
}
