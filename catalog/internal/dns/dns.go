// Package dns keeps answers for host names at hand, so that nobody waits for a lookup.
package dns

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/wakeup"
)

const (
	lookupTimeout   = 5 * time.Second
	retryInterval   = 2 * time.Second
	parallelLookups = 32
)

// Answer is what is known about a name. The zero value means that the first lookup is under way.
type Answer struct {
	// IPs is the last good answer, sorted. It outlives any number of failures.
	IPs []netip.Addr
	// Failure is the cause, if the latest lookup failed.
	Failure string
}

// Pending reports whether the first lookup is still under way.
func (a Answer) Pending() bool { return len(a.IPs) == 0 && a.Failure == "" }

// LookupFunc has the signature of [net.Resolver.LookupNetIP].
type LookupFunc func(ctx context.Context, network, host string) ([]netip.Addr, error)

// Cache refreshes names in the background. It is safe for concurrent use.
type Cache struct {
	lookup  LookupFunc
	refresh time.Duration
	changed func(host string)
	slots   chan struct{}
	running sync.WaitGroup

	mu    sync.Mutex
	names map[string]*name
	// earlier has answers from before a restart, until their names are followed.
	earlier map[string][]netip.Addr
}

type name struct {
	answer Answer
	stop   context.CancelFunc
}

// NewCache returns a cache that calls changed whenever the answer for a name is a new one.
func NewCache(lookup LookupFunc, refresh time.Duration, changed func(host string)) *Cache {
	return &Cache{
		lookup:  lookup,
		refresh: refresh,
		changed: changed,
		slots:   make(chan struct{}, parallelLookups),
		names:   map[string]*name{},
	}
}

// Answer returns what is known now. A new name is followed until Forget or the end of ctx.
func (c *Cache) Answer(ctx context.Context, host string) Answer {
	c.mu.Lock()
	defer c.mu.Unlock()
	if known, ok := c.names[host]; ok {
		return known.answer
	}
	ctx, stop := context.WithCancel(ctx)
	entry := &name{stop: stop}
	c.names[host] = entry
	earlier := c.earlier[host]
	delete(c.earlier, host)
	c.running.Go(func() { c.follow(ctx, host, entry, earlier) })
	return Answer{}
}

// FallBackOn gives the cache the answers from before a restart. One is used if its name's first lookup fails.
func (c *Cache) FallBackOn(earlier map[string][]netip.Addr) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.earlier = earlier
}

// Answers returns the last good answer for each name that is followed.
func (c *Cache) Answers() map[string][]netip.Addr {
	c.mu.Lock()
	defer c.mu.Unlock()
	answers := make(map[string][]netip.Addr, len(c.names))
	for host, entry := range c.names {
		answers[host] = entry.answer.IPs
	}
	return answers
}

// Forget stops following a name.
func (c *Cache) Forget(host string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if entry, ok := c.names[host]; ok {
		entry.stop()
		delete(c.names, host)
	}
}

// Wait returns once every name has been forgotten or has had its context ended.
func (c *Cache) Wait() { c.running.Wait() }

// follow looks a name up again and again until ctx ends, and reports each new answer.
func (c *Cache) follow(ctx context.Context, host string, entry *name, good []netip.Addr) {
	var last Answer
	for {
		ips, err := c.resolve(ctx, host)
		if ctx.Err() != nil {
			return
		}
		answer, pause := Answer{IPs: ips}, c.refresh
		if err != nil {
			answer, pause = Answer{IPs: good, Failure: cause(err)}, min(c.refresh, retryInterval)
		}
		good = answer.IPs
		if answer.Failure != last.Failure || !slices.Equal(answer.IPs, last.IPs) {
			last = answer
			c.mu.Lock()
			entry.answer = answer
			c.mu.Unlock()
			c.changed(host)
		}
		if !wakeup.Sleep(ctx, pause) {
			return
		}
	}
}

func (c *Cache) resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	found, err := c.lookup(ctx, "ip", host)
	if err != nil {
		return nil, err
	}
	ips := lists.Map(found, func(ip netip.Addr) netip.Addr { return ip.Unmap().WithZone("") })
	// A host with both families is one instance, and often listens on IPv4 alone.
	if slices.ContainsFunc(ips, netip.Addr.Is4) {
		ips = slices.DeleteFunc(ips, netip.Addr.Is6)
	}
	if len(ips) == 0 {
		return nil, errors.New("no addresses")
	}
	slices.SortFunc(ips, netip.Addr.Compare)
	return slices.Compact(ips), nil
}

// cause describes a failed lookup. It leaves out the socket addresses in Go's messages, which differ on every attempt.
func cause(err error) string {
	dnsErr, ok := errors.AsType[*net.DNSError](err)
	switch {
	case !ok:
		return err.Error()
	case dnsErr.IsNotFound:
		return "no such host"
	case dnsErr.IsTimeout:
		return "the DNS server did not answer in time"
	default:
		return "the DNS server failed or cannot be reached"
	}
}
