package consul

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/mesh"
)

const (
	// unusedName is one that only a rule on every service is about.
	unusedName = "0-no-such-service.muster"
	// proofBatch keeps a URL short.
	proofBatch = 64
)

// rules are one reading of the intentions, made with the right to see them.
type rules struct {
	listed     []wireIntention
	intentions map[string][]mesh.Intention
	fallback   mesh.Policy
	problems   []catalog.Problem
}

// readIntentions takes only a list that was read between two proofs of the right to see it, since
// Consul leaves out without a word what a token may not see.
func (a *accessFollower) readIntentions(ctx context.Context, index uint64) (uint64, error) {
	const path = "connect/intentions"
	listed, _, err := get[[]wireIntention](ctx, a.client, path, index)
	if err != nil {
		return 0, err
	}
	_, _ = a.client.token.Reload()
	var services map[string][]string
	if a.rules == nil {
		if services, _, err = get[map[string][]string](ctx, a.client, "catalog/services", 0); err != nil {
			return 0, err
		}
	}
	if err := a.client.proveRights(ctx, a.doubted(listed, services)); err != nil {
		return 0, err
	}
	options, cancel := a.client.query(ctx, 0)
	defer cancel()
	listed = nil
	meta, err := a.client.api.Raw().Query("/v1/"+path, &listed, options)
	if err != nil {
		return 0, a.client.explain(err)
	}
	if err := a.client.proveRights(ctx, a.doubted(listed, nil)); err != nil {
		return 0, err
	}
	read := mapIntentions(listed)
	if read.fallback, err = a.client.defaultPolicy(ctx, read, knownPolicy(meta.DefaultACLPolicy)); err != nil {
		return 0, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.rules = read
	return meta.LastIndex, nil
}

// doubted are the destinations whose intentions the list may be hiding: those that have lost one,
// the given services, and services in general.
func (a *accessFollower) doubted(listed []wireIntention, services map[string][]string) []string {
	names := nameSet{unusedName: true}
	for name := range services {
		names[name] = true
	}
	if a.rules != nil {
		kept := make(map[wireParties]bool, len(listed))
		for _, intention := range listed {
			kept[intention.wireParties] = true
		}
		for _, intention := range a.rules.listed {
			if !kept[intention.wireParties] && intention.DestinationName != mesh.Anyone {
				names[intention.DestinationName] = true
			}
		}
	}
	// Consul would take a slash for the end of a namespace.
	maps.DeleteFunc(names, func(name string, _ bool) bool { return !plainName(name) })
	return slices.Sorted(maps.Keys(names))
}

// proveRights uses a query that, unlike the list, Consul refuses outright.
func (c *client) proveRights(ctx context.Context, destinations []string) error {
	for batch := range slices.Chunk(destinations, proofBatch) {
		options, cancel := c.query(ctx, 0)
		_, _, err := c.api.Connect().IntentionMatch(&api.IntentionMatch{By: api.IntentionMatchDestination, Names: batch}, options)
		if cancel(); err != nil {
			return c.explainWith(err, "")
		}
	}
	return nil
}

// defaultPolicy is asked for after the list, so that a wildcard that comes or goes between the two
// wakes the next read. Only later versions state the policy of their ACLs.
func (c *client) defaultPolicy(ctx context.Context, read *rules, ofACLs mesh.Policy) (mesh.Policy, error) {
	options, cancel := c.query(ctx, 0)
	defer cancel()
	allowed, _, err := c.api.Connect().IntentionCheck(&api.IntentionCheck{Source: unusedName, Destination: unusedName}, options)
	if err != nil {
		return "", c.explainWith(err, "")
	}
	policy := mesh.Deny
	if slices.ContainsFunc(read.intentions[mesh.Anyone], func(i mesh.Intention) bool { return i.Source == mesh.Anyone }) {
		// The answer was that intention's.
		policy = ofACLs
	} else if allowed {
		policy = mesh.Allow
	}
	if ofACLs == "" {
		return policy, nil
	}

	// Such a version may have default_intention_policy, which the check can miss.
	agent, _, err := get[wireAgentPolicy](ctx, c, "agent/self", 0)
	switch {
	case lacksRights(err) && policy == mesh.Allow:
		return "", nil
	case lacksRights(err):
		return policy, nil
	}
	return cmp.Or(knownPolicy(agent.DebugConfig.DefaultIntentionPolicy), policy), err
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
