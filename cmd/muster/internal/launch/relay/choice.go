package relay

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/muster/muster/internal/netaddr"
)

const (
	// failurePenalty is how long a server that failed comes after the others.
	failurePenalty = 30 * time.Second
	// leaveWithin bounds the random wait before a dropped server is left, so that its proxies do not all move at once.
	leaveWithin = 3 * time.Second
)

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
	secure, err := u.readTLS()
	if err != nil {
		return nil, err
	}
	if ctx, err = u.withToken(ctx); err != nil {
		return nil, err
	}
	replicas, reasons := resolveAll(ctx, u.Servers)
	failed.order(replicas)
	for _, to := range replicas {
		stream, connection, err := openAt(ctx, to.address, u.serverName(to.listed), secure, method)
		if err == nil {
			return &serverStream{stream, connection, to}, nil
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

// awaitReplacement waits until the list has dropped a server and names another that answers, so that a wrong list
// never costs a stream that works. It reports false once ctx has ended.
func (r *Relay) awaitReplacement(ctx context.Context, server netaddr.Address) bool {
	dropped := func(servers []netaddr.Address) bool { return !slices.Contains(servers, server) }
	for r.list.await(ctx, dropped) != nil {
		select {
		case <-time.After(rand.N(leaveWithin)): //nolint:gosec // Not a secret.
		case <-ctx.Done():
			return false
		}
		others := r.Upstream
		others.Servers, _ = r.list.current()
		if dropped(others.Servers) && others.answers(ctx, &r.failed) {
			return true
		}
	}
	return false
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
