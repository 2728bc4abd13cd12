package relay

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/muster/muster/internal/envoyconf/bootstrap"
	"github.com/muster/muster/internal/envoyconf/xdstoken"
	"github.com/muster/muster/internal/files/secretfile"
	"github.com/muster/muster/internal/netaddr"
)

const (
	connectTimeout = 5 * time.Second
	// failurePenalty is how long a server that failed comes after the others.
	failurePenalty = 30 * time.Second
)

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

// ReadTLS reads the files for TLS. It returns nil for plain text.
func (u Upstream) ReadTLS() (config *tls.Config, err error) {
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

// openAt connects to one replica, and starts a stream there.
func (u Upstream) openAt(ctx context.Context, to replica, secure *tls.Config, method string) (*serverStream, error) {
	name := cmp.Or(u.TLS.ServerName, to.listed.Dialable().Host, "muster")
	transport := insecure.NewCredentials()
	if secure != nil && to.address.Socket == "" {
		transport = credentials.NewTLS(secure)
	}
	connection, err := grpc.NewClient("passthrough:///muster",
		// gRPC verifies the certificate against this.
		grpc.WithAuthority(net.JoinHostPort(name, fmt.Sprint(to.address.Port))),
		grpc.WithTransportCredentials(transport),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			network, target := to.address.Network()
			return new(net.Dialer).DialContext(ctx, network, target)
		}),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: connectTimeout}),
		// Pings find a server that vanished without closing the connection.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 15 * time.Second, Timeout: 10 * time.Second}),
	)
	if err != nil {
		return nil, err
	}
	stream, err := connection.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method,
		grpc.ForceCodecV2(rawCodec{}), grpc.MaxCallRecvMsgSize(math.MaxInt32))
	if err != nil {
		_ = connection.Close()
		return nil, err
	}
	return &serverStream{stream, connection, to}, nil
}

// replica is one address of a listed server, which by DNS may have several.
type replica struct{ listed, address netaddr.Address }

// serverStream is an open stream, which has a connection of its own.
type serverStream struct {
	grpc.ClientStream
	connection *grpc.ClientConn
	to         replica
}

// recentFailures remembers when each address last failed. The zero value knows of none.
type recentFailures struct {
	mu sync.Mutex
	at map[netaddr.Address]time.Time
}

func (f *recentFailures) add(address netaddr.Address) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.at == nil {
		f.at = map[netaddr.Address]time.Time{}
	}
	f.at[address] = time.Now()
}

// order shuffles the replicas, and puts those that have just failed last.
func (f *recentFailures) order(replicas []replica) {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.at, func(_ netaddr.Address, at time.Time) bool { return time.Since(at) > failurePenalty })
	rand.Shuffle(len(replicas), func(i, j int) { replicas[i], replicas[j] = replicas[j], replicas[i] })
	slices.SortStableFunc(replicas, func(a, b replica) int { return f.at[a.address].Compare(f.at[b.address]) })
}

// open starts a stream on the first replica that answers. Each stream has a connection of its own,
// so that it shows today's certificate and meets today's DNS.
func (u Upstream) open(ctx context.Context, method string, failed *recentFailures) (*serverStream, error) {
	secure, err := u.ReadTLS()
	if err != nil {
		return nil, err
	}
	if ctx, err = u.withToken(ctx); err != nil {
		return nil, err
	}
	replicas, reasons := resolveAll(ctx, u.Servers)
	failed.order(replicas)
	for _, to := range replicas {
		stream, err := u.openAt(ctx, to, secure, method)
		if err == nil {
			return stream, nil
		}
		failed.add(to.address)
		reasons = append(reasons, to.address.String()+": "+status.Convert(err).Message())
	}
	slices.Sort(reasons)
	return nil, errors.New(strings.Join(reasons, "; "))
}

// resolveAll looks the names up side by side, so that slow ones cost one timeout in all.
func resolveAll(ctx context.Context, servers []netaddr.Address) (replicas []replica, reasons []string) {
	var mu sync.Mutex
	var lookups sync.WaitGroup
	for _, server := range servers {
		lookups.Go(func() {
			addresses, err := resolve(ctx, server.Dialable())
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				reasons = append(reasons, err.Error())
			}
			for _, address := range addresses {
				replicas = append(replicas, replica{server, address})
			}
		})
	}
	lookups.Wait()
	return replicas, reasons
}

// answers reports whether a server speaks gRPC. It calls a method that there is not, and shows no token.
func (u Upstream) answers(ctx context.Context, failed *recentFailures) bool {
	u.Token = nil
	probe, err := u.open(ctx, "/muster.Relay/Probe", failed)
	if err == nil {
		_ = probe.connection.Close()
	}
	return err == nil
}
