package consul

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/mesh"
)

// rules are one reading of the intentions, made with the right to see them.
type rules struct {
	listed     []wireIntention
	services   []string
	intentions map[string][]mesh.Intention
	fallback   mesh.Policy
	problems   []catalog.Problem
	// fallbackProblem says why the fallback may not be Consul's.
	fallbackProblem *catalog.Problem
}

const intentionsPath = "connect/intentions"

// awaitIntentions returns the next list. It does not block while a service's intentions are unread,
// since the right to them can come with no rise of the index.
func (a *accessFollower) awaitIntentions(ctx context.Context, index uint64) ([]wireIntention, error) {
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	a.mu.Lock()
	if a.stopWaiting = stop; len(a.visibility.unread) > 0 {
		stop()
	}
	a.mu.Unlock()
	listed, _, err := get[[]wireIntention](waiting, a.client, intentionsPath, index)
	if err != nil && waiting.Err() != nil {
		listed, _, err = get[[]wireIntention](ctx, a.client, intentionsPath, 0)
	}
	return listed, err
}

// readIntentions takes only a list that was read between two proofs of the right to see it, since
// Consul leaves out without a word what a token may not see. Where that right is lost for a few
// destinations, they keep what cannot be seen, the others are followed, and the result is an error.
func (a *accessFollower) readIntentions(ctx context.Context, index uint64) (uint64, error) {
	listed, err := a.awaitIntentions(ctx, index)
	if err != nil {
		return 0, err
	}
	a.client.token.Reload()
	registered, _, err := get[map[string][]string](ctx, a.client, "catalog/services", 0)
	if err != nil {
		return 0, err
	}
	services, proof := slices.Collect(maps.Keys(registered)), rightsProof{client: a.client, hidden: nameSet{}}
	a.mu.Lock()
	asked := slices.Concat(services, a.rules.known(), slices.Collect(maps.Keys(a.visibility.unread)))
	a.mu.Unlock()
	if err := proof.prove(ctx, slices.Concat(asked, a.rules.bereft(listed))); err != nil {
		return 0, err
	}
	options, cancel := a.client.query(ctx, 0)
	defer cancel()
	listed = nil
	meta, err := a.client.api.Raw().Query("/v1/"+intentionsPath, &listed, options)
	if err != nil {
		return 0, a.client.explain(err)
	}
	bereft := a.rules.bereft(listed)
	if err := proof.prove(ctx, bereft); err != nil {
		return 0, err
	}
	if a.rules != nil {
		listed = proof.patch(listed, a.rules.listed)
	} else if err := proof.shortfall(); err != nil {
		return 0, err
	}
	read := mapIntentions(listed)
	proof.patchMapped(read, a.rules)
	read.services = slices.AppendSeq(services, maps.Keys(proof.hidden))
	if err := a.client.readDefaultPolicy(ctx, read, knownPolicy(meta.DefaultACLPolicy)); err != nil {
		return 0, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.rules, a.visibility = read, a.visibility.after(asked, bereft, proof.hidden)
	a.noteIndex("intentions", &a.intentionsIndex, meta.LastIndex)
	return meta.LastIndex, proof.shortfall()
}

// known are the services of this reading, which the next may lack because they are hidden too.
func (r *rules) known() []string {
	if r == nil {
		return nil
	}
	return r.services
}

// bereft are the destinations that have lost an intention in a newer list.
func (r *rules) bereft(listed []wireIntention) (names []string) {
	if r == nil {
		return nil
	}
	kept := partiesOf(listed)
	for _, intention := range r.listed {
		if !kept[intention.wireParties] && intention.DestinationName != mesh.Anyone {
			names = append(names, intention.DestinationName)
		}
	}
	return names
}

// readDefaultPolicy fills in the fallback of a reading. It comes after the list, so that a wildcard
// that comes or goes between the two wakes the next read. Only later versions state the policy of their ACLs.
func (c *client) readDefaultPolicy(ctx context.Context, read *rules, ofACLs mesh.Policy) error {
	options, cancel := c.query(ctx, 0)
	defer cancel()
	allowed, _, err := c.api.Connect().IntentionCheck(&api.IntentionCheck{Source: unusedName, Destination: unusedName}, options)
	if err != nil {
		return c.explainWith(err, "")
	}
	read.fallback = mesh.Deny
	if slices.ContainsFunc(read.intentions[mesh.Anyone], func(i mesh.Intention) bool { return i.Source == mesh.Anyone }) {
		// The answer was that intention's.
		read.fallback = ofACLs
	} else if allowed {
		read.fallback = mesh.Allow
	}
	if ofACLs == "" {
		return nil
	}

	// Such a version may have default_intention_policy, which the check can miss.
	agent, _, err := get[wireAgentPolicy](ctx, c, "agent/self", 0)
	if !lacksRights(err) {
		read.fallback = cmp.Or(knownPolicy(agent.DebugConfig.DefaultIntentionPolicy), read.fallback)
		return err
	}
	read.fallbackProblem = &catalog.Problem{
		Subject: "default policy", Severity: catalog.SeverityWarning,
		Cause: "Muster's token may not read the agent's configuration, where default_intention_policy can overrule the default of the ACLs",
		Fix:   `add agent_prefix "" { policy = "read" } to its policy, or set --default-policy; until then a caller that no intention is about is denied`,
	}
	if read.fallback == mesh.Allow {
		read.fallback, read.fallbackProblem.Severity = "", catalog.SeverityError
	}
	return nil
}

type wireAgentPolicy struct {
	DebugConfig struct{ DefaultIntentionPolicy string }
}

func knownPolicy(text string) mesh.Policy {
	if policy := mesh.Policy(text); policy == mesh.Allow || policy == mesh.Deny {
		return policy
	}
	return ""
}

// explainWith is for requests that need other rights than the catalog does.
func (c *client) explainWith(err error, hint string) error {
	err = c.explain(err)
	if r, ok := errors.AsType[*refusal](err); ok && r.hint != "" {
		r.hint = hint
	}
	return err
}
