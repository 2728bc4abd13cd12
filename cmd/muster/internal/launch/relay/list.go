package relay

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"go.uber.org/zap"

	"github.com/muster/muster/internal/files/filewatch"
	"github.com/muster/muster/internal/files/textfile"
	"github.com/muster/muster/internal/netaddr"
)

// leaveWithin bounds the random wait before a dropped server is left, so that its proxies do not all move at once.
const leaveWithin = 3 * time.Second

// serverList holds the current list of servers, and lets streams wait for a change.
type serverList struct {
	mu      sync.Mutex
	servers []netaddr.Address
	changed chan struct{}
}

// current returns the list, and a channel that is closed when it changes.
func (l *serverList) current() ([]netaddr.Address, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.servers, l.changed
}

func (l *serverList) set(servers []netaddr.Address) {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.changed)
	l.servers, l.changed = servers, make(chan struct{})
}

// await returns the list once it is as wanted, or nil once ctx has ended.
func (l *serverList) await(ctx context.Context, wanted func([]netaddr.Address) bool) []netaddr.Address {
	for {
		servers, changed := l.current()
		if wanted(servers) {
			return servers
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}

// follow sets the list from each version of the file that is valid, until ctx ends.
func (l *serverList) follow(ctx context.Context, path string, logger *zap.Logger) {
	filewatch.FollowFile(ctx, path, func(data []byte, err error) {
		var servers []netaddr.Address
		if err == nil {
			servers, err = parseServers(path, data)
		}
		if err == nil {
			l.set(servers)
			logger.Info("read the list of xDS servers", zap.Stringers("servers", servers))
		} else if kept, _ := l.current(); len(kept) > 0 {
			logger.Warn("keeping the last list of xDS servers", zap.Error(err))
		} else {
			logger.Warn("waiting for a list of xDS servers", zap.Error(err))
		}
	})
}

// parseServers reads a list's file. One bad word refuses the whole of it, since a writer may have been cut off there.
func parseServers(path string, data []byte) (servers []netaddr.Address, err error) {
	text, err := textfile.Clean(path, data)
	if err != nil {
		return nil, err
	}
	for i, line := range strings.Split(text, "\n") {
		line, _, _ = strings.Cut(line, "#")
		for word := range strings.FieldsFuncSeq(line, func(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) }) {
			server, err := parseServer(word)
			if err != nil {
				return nil, fmt.Errorf("%s:%d: %w", path, i+1, err)
			}
			servers = append(servers, server)
		}
	}
	if len(servers) == 0 {
		return nil, fmt.Errorf("%s has no address", path)
	}
	slices.SortFunc(servers, func(a, b netaddr.Address) int { return strings.Compare(a.String(), b.String()) })
	return slices.Compact(servers), nil
}

// hostName matches a DNS name. Its last label needs a letter, so that part of an IP does not pass for one.
var hostName = regexp.MustCompile(`^([\w-]+\.)*[\w-]*[A-Za-z][\w-]*\.?$`)

func parseServer(word string) (netaddr.Address, error) {
	server, err := netaddr.Parse(word)
	if err != nil || server.Socket != "" {
		return server, err
	}
	// A template leaves these behind where a value is missing.
	if _, err := netip.ParseAddr(server.Host); err != nil && !hostName.MatchString(server.Host) {
		return server, fmt.Errorf("the host of %q is neither an IP nor a name", word)
	}
	if server.Port == 0 {
		return server, fmt.Errorf("the port of %q is 0", word)
	}
	return server, nil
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
