// Package overrides keeps a server's drains and its freeze: in its state folder, and in the store that replicas share.
//
// The server's own copy is what counts. The store only carries edits between replicas, so its outage undoes nothing.
package overrides

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/files/statefile"
	"github.com/muster/muster/internal/model/override"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/internal/store"
	"github.com/muster/muster/internal/wakeup"
)

const (
	storeKey      = "overrides"
	formatVersion = 1
	pollInterval  = time.Second
	// storeWait is how long a start or a command waits for the store.
	storeWait = 3 * time.Second
	// maxSize leaves room in the store's value for the edits of a replica that was cut off.
	maxSize = 48 << 10
)

// ErrFull refuses an override for which the store would have no room.
var ErrFull = errors.New("there are too many overrides: undo some, or drain nodes in place of their instances")

// document is the store's value.
type document struct {
	Version int `json:"version"`
	override.Log
}

// Options configure a [Keeper].
type Options struct {
	// Store is nil for a server that shares none, and StateDir empty for one that saves nothing.
	Store    *store.Store
	StateDir string
	Logger   *zap.Logger
	// Changed is given the overrides in force whenever those change, one call at a time. It must not call the keeper.
	Changed func([]override.Override)
}

// Keeper has one server's overrides. It is safe for concurrent use.
type Keeper struct {
	options  Options
	file     statefile.File[override.Log]
	problems *problem.Log[string]

	mu     sync.Mutex
	log    override.Log
	active []override.Override
	// saveErr is why the log is not on disk.
	saveErr error
}

// Open loads the saved overrides, waits briefly for those in the store, and reports all that are in force.
func Open(ctx context.Context, options Options) *Keeper {
	k := &Keeper{options: options, problems: problem.NewOutageLog[string](options.Logger)}
	if options.StateDir != "" {
		k.file = statefile.File[override.Log]{Path: filepath.Join(options.StateDir, "overrides.state"), Version: formatVersion}
		k.load()
	}
	_ = k.syncWithin(ctx, storeWait) // It is reported as a problem.
	return k
}

func (k *Keeper) load() {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch saved, err := k.file.Load(); {
	case err != nil:
		aside := k.file.Path + ".unreadable"
		_ = os.Rename(k.file.Path, aside) // If that fails, so does saving.
		k.report("load", fmt.Errorf("%s cannot be used: %w", k.file.Path, err), "repeat any drain or freeze that is missing, delete "+aside+" and restart")
	case saved != nil:
		k.log = override.Log{}.Merge(*saved)
		k.publish()
	}
}

// Run follows the store, and ends overrides on time, until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() {
		for k.options.Store != nil && wakeup.Sleep(ctx, pollInterval) {
			_ = k.syncWithin(ctx, time.Minute) // It is reported as a problem.
		}
	})
	// This loop is apart, so that a store which hangs prolongs no override.
	for wakeup.Sleep(ctx, pollInterval) {
		k.mu.Lock()
		k.take(k.log)
		k.mu.Unlock()
	}
}

// Problems lists what keeps overrides from being saved or shared.
func (k *Keeper) Problems() []catalog.Problem { return k.problems.All() }

// Active returns the overrides that are in force.
func (k *Keeper) Active() []override.Override {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.active
}

// Refresh takes in what other replicas have just written, if the store answers soon.
func (k *Keeper) Refresh(ctx context.Context) {
	_ = k.syncWithin(ctx, time.Second) // It is reported as a problem, and an edit does not need it.
}

// Durability says how far an edit has come beyond the server's memory.
type Durability struct {
	// SaveErr is why a restart would not find it in the state folder, and ShareErr why it is not in the store that the server has.
	SaveErr, ShareErr error
	// Shared says that it is in a store.
	Shared bool
}

// Put puts records in force, and then in the store.
func (k *Keeper) Put(ctx context.Context, records ...override.Record) (d Durability, err error) {
	if d.SaveErr, err = k.put(records); err != nil {
		return d, err
	}
	d.ShareErr = k.syncWithin(ctx, storeWait)
	d.Shared = k.options.Store != nil && d.ShareErr == nil
	return d, nil
}

func (k *Keeper) put(records []override.Record) (saveErr, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	now, log := time.Now(), k.log
	for _, r := range records {
		log = log.With(r, now)
	}
	for shrunk := true; shrunk && len(encode(log)) > maxSize; {
		log, shrunk = log.WithoutOldestEnded(now)
	}
	if len(encode(log)) > maxSize && !records[0].Undone {
		return nil, ErrFull
	}
	k.take(log)
	if k.options.StateDir == "" {
		return errors.New("the server has no state folder"), nil
	}
	return k.saveErr, nil
}

// take makes a log the server's own. It is called with the lock held.
func (k *Keeper) take(log override.Log) {
	changed := !log.Equal(k.log)
	k.log = log
	if k.options.StateDir != "" && (changed || k.saveErr != nil) {
		_, k.saveErr = k.file.Save(&log)
		k.report("save", k.saveErr, "make room or correct the state folder; until then a restart would find older overrides")
	}
	k.publish()
}

func (k *Keeper) publish() {
	before, now := k.active, time.Now()
	k.active = k.log.Active(now)
	if slices.Equal(before, k.active) {
		return
	}
	for _, o := range k.active {
		if !slices.Contains(before, o) {
			k.options.Logger.Info("override in force", zap.String("of", o.Subject()), zap.String("state", o.Describe(now)))
		}
	}
	for _, o := range before {
		if !slices.ContainsFunc(k.active, func(other override.Override) bool { return other.Target == o.Target }) {
			k.options.Logger.Info("override ended", zap.String("of", o.Subject()))
		}
	}
	k.options.Changed(k.active)
}

// syncWithin makes the server's log and the store's the same, if there is a store.
func (k *Keeper) syncWithin(ctx context.Context, limit time.Duration) error {
	if k.options.Store == nil {
		return nil
	}
	syncing, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := k.sync(syncing)
	for errors.Is(err, store.ErrConflict) && syncing.Err() == nil {
		err = k.sync(syncing)
	}
	if ctx.Err() == nil {
		k.report("store", err, "remove the cause; until then this server keeps the overrides that it knows of, and a drain or a freeze must be sent to each replica")
	}
	return err
}

func (k *Keeper) sync(ctx context.Context) error {
	entry, err := k.options.Store.Get(ctx, storeKey)
	if err != nil {
		return fmt.Errorf("the store cannot be read: %w", err)
	}
	stored := document{Version: formatVersion}
	if entry.Value != "" {
		stored.Version = 0
		if err := json.Unmarshal([]byte(entry.Value), &stored); err != nil || stored.Version != formatVersion {
			return fmt.Errorf("the store's key %s is damaged, or from a newer Muster; once it is deleted, the servers write it anew", storeKey)
		}
	}
	theirs := override.Log{}.Merge(stored.Log)
	k.mu.Lock()
	both := k.log.Merge(theirs)
	k.take(both)
	k.mu.Unlock()
	if both.Equal(theirs) {
		return nil
	}
	entry.Value = encode(both)
	if err := k.options.Store.Swap(ctx, entry); err != nil {
		return fmt.Errorf("the store cannot be written: %w", err)
	}
	return nil
}

func encode(log override.Log) string {
	text, _ := json.Marshal(document{formatVersion, log}) // Only a year beyond 9999 fails, and none was read or accepted.
	return string(text)
}

// report sets one of the keeper's problems, or with a nil error ends it.
func (k *Keeper) report(step string, err error, fix string) {
	var problems []catalog.Problem
	if err != nil {
		problems = append(problems, problem.Warning(catalog.Subject{Kind: "overrides"}, "overrides", err.Error(), fix))
	}
	k.problems.Set(step, problems)
}
