// Package acme gets and renews gateways' certificates from CAs that speak ACME.
//
// All that it knows is in records in the replicas' store (record.go), of which each replica keeps a copy (mirror.go). Once a
// second a [Manager] compares those with what the routes ask for (needs.go), and so finds what gateways are served, what is due
// (review.go) and what to report (status.go). What is due is done by the replica that has the store's lock (worker.go, order.go).
//
// Gateways answer HTTP-01 challenges by themselves, with the token and the thumbprint of the account's key (http01.go). So they
// need no word of an order, and no request from outside reaches a server.
package acme

import (
	"context"
	"maps"
	"path/filepath"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/singleflight"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/files/filewatch"
	"github.com/muster/muster/internal/files/statefile"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/internal/store"
	"github.com/muster/muster/internal/wakeup"
)

const (
	// pollInterval is how often the store and any acme.json are read.
	pollInterval = 2 * time.Second
	// firstReadWait is how long a start waits for the store.
	firstReadWait = 3 * time.Second
)

// Options are what a [Manager] needs of its server.
type Options struct {
	Store *store.Store
	// StateDir has this replica's copy of the records, for a start while the store is down. It may be empty.
	StateDir string
	// Demand returns what each fleet's routes need. It is nil until the catalog has been read.
	Demand func() map[string]fleet.CertificateDemand
	// HasGateway reports whether a gateway of a fleet has its configuration from this server.
	HasGateway func(fleet string) bool
	// Changed is called when [Manager.Supply] has something new.
	Changed func()
	Logger  *zap.Logger
}

// Manager keeps one server's fleets supplied with certificates. It is safe for concurrent use.
type Manager struct {
	options  Options
	logger   *zap.Logger
	mirror   *mirror
	problems *problem.Log[string]
	signIns  singleflight.Group
	// copied has the scopes that the saved copy had at the start.
	copied map[scope]bool
	// suppliesChanged says that the server has yet to be told of a change.
	suppliesChanged atomic.Bool
	// reviewDue and readDue wake the two loops.
	reviewDue, readDue chan struct{}

	mu       sync.Mutex
	gateways []*gateway
	// configuredAt is when the resolvers last changed.
	configuredAt time.Time
	takeOvers    map[*resolver]*takeOverFile
	// answeredSince says since when gateways are told to answer for a host, or with "" for any, by a thumbprint.
	answeredSince map[answer]time.Time
	// released says that the operator accepts a fleet's certificates as they are known, though the store has not been read.
	released bool
	supplies map[string]fleet.ACMESupply
	statuses []explain.Certificate
}

// takeOverFile is an acme.json, and what is wrong with it for one resolver.
type takeOverFile struct {
	filewatch.File
	err error
}

// New returns a manager with no fleets, and with the records that it last saved.
func New(options Options) *Manager {
	m := &Manager{
		options: options, logger: options.Logger, mirror: newMirror(options.Store), problems: problem.NewLog[string](options.Logger),
		reviewDue: make(chan struct{}, 1), readDue: make(chan struct{}, 1), copied: map[scope]bool{},
	}
	m.loadCopy()
	return m
}

// Configure takes in the fleets, with their keys in the same order. What it has for them is ready when it returns.
func (m *Manager) Configure(keys []config.Gateway, fleets []*fleet.Fleet) {
	gateways := gatewaysOf(keys, fleets)
	m.mu.Lock()
	if !reflect.DeepEqual(gateways, m.gateways) {
		m.gateways, m.configuredAt, m.takeOvers = gateways, time.Now(), map[*resolver]*takeOverFile{}
	}
	m.mu.Unlock()
	m.readTakeOvers()
	m.review(time.Now())
	wakeup.Signal(m.readDue)
}

// Supply returns what a fleet's gateways are to be sent.
func (m *Manager) Supply(fleetName string) fleet.ACMESupply {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.supplies[fleetName]
}

// Certificates describes each certificate that is needed or served.
func (m *Manager) Certificates() []explain.Certificate {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.statuses
}

// Release lets gateways take the certificates that this replica knows of, while it has yet to read the store. It reports whether
// any fleet was waiting for that.
func (m *Manager) Release() (waited bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, supply := range m.supplies {
		waited = waited || supply.Unknown
	}
	m.released = m.released || waited
	return waited
}

// ReadStore reads the store once, with little patience. Before the first change, it spares gateways an outdated certificate.
func (m *Manager) ReadStore(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, firstReadWait)
	defer cancel()
	m.refresh(ctx)
	m.review(time.Now())
}

// Run follows the store, and orders what is due, until ctx ends.
func (m *Manager) Run(ctx context.Context) {
	var reading sync.WaitGroup
	defer reading.Wait()
	reading.Go(func() {
		for ; ctx.Err() == nil; wakeup.Await(ctx, m.readDue, pollInterval) {
			m.readTakeOvers()
			m.refresh(ctx)
			m.checkResolvers()
			wakeup.Signal(m.reviewDue)
		}
	})
	w := &worker{Manager: m, running: map[string]<-chan struct{}{}}
	defer w.stop()
	saved := map[string]*record{}
	for ; ctx.Err() == nil; wakeup.Await(ctx, m.reviewDue, time.Second) {
		w.reap()
		jobs := m.review(time.Now())
		// The copy is written first, so that a restart does not go back behind what gateways have. It stands for the store at
		// the next start, so there is none before that has been read.
		if s := m.mirror.current.Load(); s.isRead && !maps.Equal(s.records, saved) && m.saveCopy(s.records) {
			saved = s.records
		}
		if changed := m.suppliesChanged.Swap(false); changed {
			m.options.Changed()
		}
		w.start(ctx, jobs)
	}
}

func (m *Manager) resolvers() []*resolver {
	m.mu.Lock()
	defer m.mu.Unlock()
	return lists.FlatMap(m.gateways, func(g *gateway) []*resolver { return g.resolvers })
}

// refresh reads the store, and makes the accounts that it lacks. With no resolver, it leaves the store alone.
func (m *Manager) refresh(ctx context.Context) {
	resolvers := m.resolvers()
	if len(resolvers) == 0 {
		return
	}
	m.mirror.refresh(ctx, lists.Map(resolvers, func(r *resolver) scope { return r.scope }), time.Now())
	for _, r := range resolvers {
		s, key := m.mirror.current.Load(), r.scope.keyOf(nil)
		if s.records[key] != nil || s.damaged[key] != nil || !s.isWritable(time.Now()) || m.awaitsTakeOver(r.scope) {
			continue
		}
		account := &record{scope: r.scope}
		var err error
		if account.Key, err = newKey(config.EC256); err == nil && account.parse() == nil {
			_, _ = m.mirror.save(ctx, account) // If another replica was first, the next refresh brings its key.
		}
	}
}

// copyFile is this replica's copy of the accounts and certificates, by their keys in the store.
func (m *Manager) copyFile() statefile.File[map[string]string] {
	return statefile.File[map[string]string]{Path: filepath.Join(m.options.StateDir, "acme.state"), Version: 1}
}

func (m *Manager) loadCopy() {
	if m.options.StateDir == "" {
		return
	}
	values, err := m.copyFile().Load()
	if err != nil {
		m.logger.Warn("the saved certificates cannot be read, so only the store's are used", zap.String("file", m.copyFile().Path), zap.Error(err))
	}
	if values == nil {
		return
	}
	var records []*record
	for key, value := range *values {
		if r, err := decode(store.Entry{Key: key, Value: value}); err == nil {
			records, m.copied[r.scope] = append(records, r), true
		}
	}
	m.mirror.adopt(records)
}

func (m *Manager) saveCopy(records map[string]*record) (done bool) {
	if m.options.StateDir == "" {
		return true
	}
	values := map[string]string{}
	for key, r := range records {
		if r.Key != "" {
			values[key] = r.encode()
		}
	}
	_, err := m.copyFile().Save(&values)
	m.reportCopy(err)
	return err == nil
}
