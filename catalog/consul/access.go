package consul

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/problem"
)

const (
	// accessConnections are one for the roots and one for the intentions.
	accessConnections = 2
	// connectOffInterval is how often a Consul without Connect is asked again.
	connectOffInterval = 30 * time.Second
)

// accessFollower follows the roots and the intentions. Whatever fails, the last of each stays.
type accessFollower struct {
	client *client
	sink   mesh.Sink
	// datacenter is never taken from before a restart, which may have been in another.
	datacenter string
	// hadRights says that the intentions could be read up to the restart.
	hadRights bool
	// resumed says that saved intentions are in use, and that the catalog has not been read since.
	resumed bool

	// Each of these is written only by its own loop, and under mu.
	mu                          sync.Mutex
	connectOn                   bool
	trust                       mesh.Trust
	intentions                  *intentionSet
	rootsErr, intentionsErr     error
	rootsIndex, intentionsIndex uint64
	// These two are written by both loops. The suspicion goes with the next report, and only that.
	suspect  string
	reported *mesh.Access
	// visibility is also written by the catalog's goroutine, and is read only under mu.
	visibility visibility
	// stopWaiting ends the blocking query for the intentions.
	stopWaiting context.CancelFunc
}

func newAccessFollower(c *client, sink mesh.Sink) *accessFollower {
	return &accessFollower{client: c, sink: sink, visibility: visibility{readable: nameSet{}, unread: nameSet{}}, stopWaiting: func() {}}
}

// resume goes on from before a restart, so that the first read is doubted like any later one.
func (a *accessFollower) resume(last *mesh.Access) {
	if last == nil {
		return
	}
	if a.trust = last.Trust; last.Known {
		a.intentions = &intentionSet{byDestination: last.Intentions, defaultPolicy: last.Default}
		a.intentions.services = slices.DeleteFunc(slices.Collect(maps.Keys(last.Intentions)), func(name string) bool { return name == mesh.Anyone })
		for _, name := range a.intentions.services {
			a.visibility.readable[name] = true
		}
		a.intentionsIndex, a.resumed = last.Index, true
		a.hadRights = !slices.ContainsFunc(last.Problems, func(p catalog.Problem) bool { return p.About.Kind == catalog.SubjectIntentions })
	}
}

// noteIndex shares its hold of mu with the storing of what was read, so that the other loop cannot
// report that without the suspicion.
func (a *accessFollower) noteIndex(of string, last *uint64, index uint64) {
	if index < *last {
		a.suspect = "the index of its " + of + " has fallen"
	}
	*last = index
}

// persist tries until it succeeds, or reports false if ctx ends first.
func persist(ctx context.Context, attempt func(context.Context) error, fail func(error)) bool {
	for retry := remote.NewBackOff(); ; {
		err := attempt(ctx)
		if ctx.Err() != nil {
			return false
		}
		if err == nil {
			return true
		}
		if fail(err); !remote.Sleep(ctx, retry.NextBackOff()) {
			return false
		}
	}
}

// load makes the first read. A token that may not read intentions does not hold up the catalog.
func (a *accessFollower) load(ctx context.Context) error {
	a.client.token.Reload()
	_, err := a.readRoots(ctx, 0)
	if connectIsOff(err) {
		a.update(func() { a.trust, a.intentions, a.intentionsIndex, a.hadRights = mesh.Trust{}, nil, 0, false })
		return nil
	}
	if err != nil {
		return err
	}
	if _, err = a.readIntentions(ctx, 0); err != nil && !lacksRights(err) {
		return err
	}
	a.update(func() {
		a.connectOn = true
		if a.intentionsErr = err; err != nil && a.hadRights {
			a.suspect = suspectRights
		}
	})
	return nil
}

func (a *accessFollower) run(ctx context.Context) {
	for !a.connectOn {
		if !remote.Sleep(ctx, connectOffInterval) {
			return
		}
		_ = a.load(ctx) // The catalog's follower reports an outage.
	}
	var loops sync.WaitGroup
	loops.Go(func() { a.follow(ctx, a.readRoots, a.rootsIndex, &a.rootsErr) })
	index := a.intentionsIndex
	if a.intentionsErr != nil {
		index = 0
	}
	loops.Go(func() { a.follow(ctx, a.readIntentions, index, &a.intentionsErr) })
	loops.Wait()
}

// follow does not block after an error: neither rights that come back nor a restarted Consul need
// raise the index.
func (a *accessFollower) follow(ctx context.Context, read func(context.Context, uint64) (uint64, error), index uint64, failure *error) {
	pace, retry := rate.NewLimiter(rate.Every(minQueryInterval), 2), remote.NewBackOff()
	for pace.Wait(ctx) == nil {
		a.client.token.Reload()
		newIndex, err := read(ctx, index)
		if ctx.Err() != nil {
			return
		}
		a.update(func() { *failure = err })
		if err != nil {
			index = 0
			remote.Sleep(ctx, retry.NextBackOff())
			continue
		}
		retry.Reset()
		index = max(newIndex, 1)
	}
}

// update makes a change, and tells the sink if there is any news.
func (a *accessFollower) update(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
	access := &mesh.Access{Trust: a.trust}
	meanwhile := "until then every caller is denied"
	if a.intentions != nil {
		access.Known, access.Default, access.Intentions, access.Index = true, a.intentions.defaultPolicy, a.intentions.byDestination, a.intentionsIndex
		access.Problems = append(access.Problems, a.intentions.problems...)
		access.DefaultProblem = a.intentions.defaultProblem
		meanwhile = "until then the last ones that were read stay in force"
	}
	if a.intentionsErr != nil {
		fix := "restore the way to Consul's servers; "
		if lacksRights(a.intentionsErr) {
			fix = `give Muster's token service_prefix "" { policy = "read" }, and deny it no service's intentions; `
		}
		access.Problems = append(access.Problems, problem.Error(problem.Intentions(), "",
			"they cannot be read: "+a.intentionsErr.Error(),
			fix+meanwhile))
	}
	a.visibility.denyUnread(access)
	if a.rootsErr != nil {
		access.Problems = append(access.Problems, catalog.Problem{
			Subject: "Connect CA", Severity: catalog.SeverityWarning,
			Cause: "its roots cannot be read: " + a.rootsErr.Error(), Fix: "restore the way to Consul's servers; until then the last roots stay in use",
		})
	}
	if !reflect.DeepEqual(access, a.reported) {
		a.reported = new(*access)
		access.Suspect = a.suspect
		a.sink.UpdateAccess(access)
	}
	a.suspect = ""
}
