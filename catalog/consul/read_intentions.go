package consul

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/problem"
)

// intentionSet is one reading of the intentions, made with the right to see them.
type intentionSet struct {
	// listed is nil for a set from a saved state. services are those that were registered or hidden at the time.
	listed        []wireIntention
	services      []string
	byDestination map[string][]mesh.Intention
	defaultPolicy mesh.Policy
	problems      []catalog.Problem
	// defaultProblem says why defaultPolicy may not be Consul's.
	defaultProblem *catalog.Problem
}

const intentionsPath = "connect/intentions"

// awaitIntentions returns the next list. It does not block while a service's intentions are unread,
// since the right to them can come with no rise of the index.
func (a *accessFollower) awaitIntentions(ctx context.Context, index uint64) ([]wireIntention, error) {
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	a.mu.Lock()
	a.stopWaiting = stop
	if len(a.visibility.unread) > 0 {
		stop()
	}
	a.mu.Unlock()
	listed, _, err := get[[]wireIntention](waiting, a.client, intentionsPath, index)
	if err != nil && waiting.Err() != nil {
		listed, _, err = get[[]wireIntention](ctx, a.client, intentionsPath, 0)
	}
	return listed, err
}

// readIntentions waits for a change of the intentions, and stores them. Consul silently leaves out what a token may not see,
// so the list is read between two checks of that right. Where it is lost for a few destinations, they keep their last
// intentions, the others are followed, and the result is an error.
func (a *accessFollower) readIntentions(ctx context.Context, index uint64) (uint64, error) {
	listed, err := a.awaitIntentions(ctx, index)
	if err != nil {
		return 0, err
	}
	a.client.token.Reload()
	registered, _, err := get[map[string][]string](ctx, a.client, servicesPath, 0)
	if err != nil {
		return 0, err
	}
	services, rights := slices.Collect(maps.Keys(registered)), rightsCheck{client: a.client, hidden: nameSet{}}
	last := cmp.Or(a.intentions, &intentionSet{})
	a.mu.Lock()
	// The new list may lack services of the last set because they are hidden too.
	asked := slices.Concat(services, last.services, a.destinations, slices.Collect(maps.Keys(a.visibility.unread)))
	a.mu.Unlock()
	if err := rights.check(ctx, slices.Concat(asked, last.shrunk(listed))); err != nil {
		return 0, err
	}
	listed, meta, err := get[[]wireIntention](ctx, a.client, intentionsPath, 0)
	if err != nil {
		return 0, err
	}
	shrunk := last.shrunk(listed)
	if err := rights.check(ctx, shrunk); err != nil {
		return 0, err
	}
	if err := rights.hiddenError(); err != nil && a.intentions == nil {
		return 0, err
	}
	read := mapIntentions(rights.restoreHidden(listed, last.listed))
	rights.restoreHiddenMapped(read, last)
	read.services = slices.AppendSeq(services, maps.Keys(rights.hidden))
	if err := a.client.readDefaultPolicy(ctx, read, knownPolicy(meta.DefaultACLPolicy)); err != nil {
		return 0, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.intentions, a.visibility = read, a.visibility.after(asked, shrunk, rights.hidden)
	a.noteIndex("intentions", &a.intentionsIndex, meta.LastIndex)
	return meta.LastIndex, rights.hiddenError()
}

// shrunk returns the destinations that have lost an intention in a newer list.
func (s *intentionSet) shrunk(listed []wireIntention) (names []string) {
	kept := partiesOf(listed)
	for _, intention := range s.listed {
		if !kept[intention.wireParties] && intention.DestinationName != mesh.Anyone {
			names = append(names, intention.DestinationName)
		}
	}
	return names
}

// readDefaultPolicy fills in the default policy of a set. It comes after the list, so that a wildcard that comes or goes
// between the two wakes the next read. ofACLs is empty for versions that do not state the policy of their ACLs.
func (c *client) readDefaultPolicy(ctx context.Context, read *intentionSet, ofACLs mesh.Policy) error {
	allowed, _, err := call(ctx, c, 0, "", func(options *api.QueryOptions) (bool, *api.QueryMeta, error) {
		return c.api.Connect().IntentionCheck(&api.IntentionCheck{Source: unusedName, Destination: unusedName}, options)
	})
	if err != nil {
		return err
	}
	read.defaultPolicy = mesh.Deny
	if slices.ContainsFunc(read.byDestination[mesh.Anyone], func(i mesh.Intention) bool { return i.Source == mesh.Anyone }) {
		// The answer was that intention's.
		read.defaultPolicy = ofACLs
	} else if allowed {
		read.defaultPolicy = mesh.Allow
	}
	if ofACLs == "" {
		return nil
	}

	// Such a version may have default_intention_policy, which the check can miss.
	agent, _, err := get[wireAgent](ctx, c, "agent/self", 0)
	if !lacksRights(err) {
		read.defaultPolicy = cmp.Or(knownPolicy(agent.DebugConfig.DefaultIntentionPolicy), read.defaultPolicy)
		return err
	}
	read.defaultProblem = new(problem.Warning(catalog.Subject{Kind: "default policy"}, "",
		"Muster's token may not read the agent's configuration, where default_intention_policy can overrule the default of the ACLs",
		`add agent_prefix "" { policy = "read" } to its policy, or set --default-policy; `+
			"until then a caller that no intention is about is denied"))
	if read.defaultPolicy == mesh.Allow {
		read.defaultPolicy, read.defaultProblem.Severity = "", catalog.SeverityError
	}
	return nil
}

// knownPolicy returns the policy that a text names, and is empty for any other text.
func knownPolicy(text string) mesh.Policy {
	if policy := mesh.Policy(text); policy == mesh.Allow || policy == mesh.Deny {
		return policy
	}
	return ""
}
