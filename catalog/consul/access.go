package consul

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/internal/wakeup"
)

const (
	// accessConnections are one for the roots and one for the intentions.
	accessConnections = 2
	// connectOffInterval is how often a Consul without Connect is asked again.
	connectOffInterval = 30 * time.Second
)

// accessFollower follows Connect's roots and the intentions, and reports them to the sink. After a failure the last of each
// stays in use.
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
	// destinations are the names of the Destination entries, which no list of services has. They are as visibility is.
	destinations []string
	// stopWaiting ends the blocking query for the intentions.
	stopWaiting context.CancelFunc
}

func newAccessFollower(c *client, sink mesh.Sink) *accessFollower {
	return &accessFollower{client: c, sink: sink, visibility: visibility{readable: nameSet{}, unread: nameSet{}}, stopWaiting: func() {}}
}

// resume takes over the saved roots and intentions, so that the first read is checked against them like any later one.
func (a *accessFollower) resume(last *mesh.Access) {
	if last == nil {
		return
	}
	a.trust = last.Trust
	if last.Known {
		a.intentions = &intentionSet{byDestination: last.Intentions, defaultPolicy: last.Default}
		for name := range last.Intentions {
			if name != mesh.Anyone {
				a.intentions.services, a.visibility.readable[name] = append(a.intentions.services, name), true
			}
		}
		a.intentionsIndex, a.resumed = last.Index, true
		a.hadRights = !slices.ContainsFunc(last.Problems, func(p catalog.Problem) bool { return p.About.Kind == catalog.SubjectIntentions })
	}
}

// noteIndex stores a new index, and raises a suspicion if it has fallen. The caller stores what it has read under the same
// lock, so that the other loop cannot report that without the suspicion.
func (a *accessFollower) noteIndex(of string, last *uint64, index uint64) {
	if index < *last {
		a.suspect = "the index of its " + of + " has fallen"
	}
	*last = index
}

// load makes the first read. A token that may not read intentions does not delay the catalog.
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
	_, err = a.readIntentions(ctx, 0)
	if err != nil && !lacksRights(err) {
		return err
	}
	a.update(func() {
		a.connectOn, a.intentionsErr = true, err
		if err != nil && a.hadRights {
			a.suspect = suspectRights
		}
	})
	return nil
}

// run follows the roots and the intentions until ctx ends. It first waits for Connect to be turned on.
func (a *accessFollower) run(ctx context.Context) {
	for !a.connectOn {
		if !wakeup.Sleep(ctx, connectOffInterval) {
			return
		}
		_ = a.load(ctx) // The catalog's follower reports an outage.
	}
	intentionsIndex := nextIndex(0, a.intentionsIndex, a.intentionsErr)
	var loops sync.WaitGroup
	loops.Go(func() { a.follow(ctx, a.readRoots, a.rootsIndex, &a.rootsErr) })
	loops.Go(func() { a.follow(ctx, a.readIntentions, intentionsIndex, &a.intentionsErr) })
	loops.Wait()
}

// follow repeats a blocking read until ctx ends, keeps its error in failure, and reports what has changed.
func (a *accessFollower) follow(ctx context.Context, read func(context.Context, uint64) (uint64, error), index uint64, failure *error) {
	repeat(ctx, func() error {
		a.client.token.Reload()
		answered, err := read(ctx, index)
		if ctx.Err() == nil {
			a.update(func() { *failure = err })
		}
		index = nextIndex(0, answered, err)
		return err
	})
}

// update makes a change under the lock, and reports the result to the sink if it differs from the last report.
func (a *accessFollower) update(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
	access := &mesh.Access{Trust: a.trust}
	meanwhile := "until then every caller is denied"
	if set := a.intentions; set != nil {
		access.Known, access.Default, access.Intentions, access.Index = true, set.defaultPolicy, set.byDestination, a.intentionsIndex
		access.Problems, access.DefaultProblem = append(access.Problems, set.problems...), set.defaultProblem
		meanwhile = "until then the last ones that were read stay in force"
	}
	if a.intentionsErr != nil {
		fix := "restore the way to Consul's servers; "
		if lacksRights(a.intentionsErr) {
			fix = `give Muster's token service_prefix "" { policy = "read" }, and deny it no service's intentions; `
		}
		access.Problems = append(access.Problems, problem.Error(problem.Intentions(), "",
			"they cannot be read: "+a.intentionsErr.Error(), fix+meanwhile))
	}
	a.visibility.denyUnread(access)
	if a.rootsErr != nil {
		access.Problems = append(access.Problems, problem.Warning(catalog.Subject{Kind: "Connect CA"}, "",
			"its roots cannot be read: "+a.rootsErr.Error(), "restore the way to Consul's servers; until then the last roots stay in use"))
	}
	if !reflect.DeepEqual(access, a.reported) {
		a.reported = new(*access)
		access.Suspect = a.suspect
		a.sink.UpdateAccess(access)
	}
	a.suspect = ""
}

// readRoots waits for a change of the roots, and stores them. It asks the servers, since the agent's cache of the roots
// hides errors.
func (a *accessFollower) readRoots(ctx context.Context, index uint64) (uint64, error) {
	wire, meta, err := get[api.CARootList](ctx, a.client, "connect/ca/roots", index)
	if errors.Is(err, errCAStarting) && !a.connectOn {
		// The authority of a later Consul may take any time to start, and the catalog need not wait.
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	trust := mapRoots(wire)
	if trust.Domain == "" || trust.Active == "" {
		return meta.LastIndex, nil
	}
	if a.datacenter == "" {
		nodes, err := a.client.readNodes(ctx)
		if err != nil {
			return 0, err
		}
		a.datacenter = nodes[0].Datacenter
	}
	trust.Datacenter = a.datacenter
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.trust.Domain != "" && a.trust.Domain != trust.Domain {
		a.suspect = "its trust domain has changed"
	}
	a.trust = trust
	a.noteIndex("roots", &a.rootsIndex, meta.LastIndex)
	return meta.LastIndex, nil
}

func mapRoots(w api.CARootList) mesh.Trust {
	trust := mesh.Trust{Domain: w.TrustDomain}
	var roots []string
	for _, root := range withoutNulls(w.Roots) {
		certificate := strings.TrimSpace(root.RootCertPEM) + "\n"
		roots = append(roots, certificate)
		if root.Active {
			trust.Active = certificate
		}
	}
	slices.Sort(roots)
	trust.Roots = strings.Join(roots, "")
	return trust
}
