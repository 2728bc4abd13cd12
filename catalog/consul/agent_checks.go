package consul

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"
)

// agentChecksInterval is the pause between two reads of the agent's checks, which cannot be watched.
const agentChecksInterval = 2 * time.Second

// agentChecks follows where Muster's own agent sends its exposed checks. An agent tells the catalog
// only with a check's next change of status, or after some minutes, and the status of a check that
// starts as critical cannot change until its listener is there.
type agentChecks struct {
	// exposing are the services that have a proxy with expose.checks. With none, the agent is not asked.
	exposing nameSet
	// targets has the port and the output of each check, by node and ID.
	targets map[[2]string]wireCheck
	readAt  time.Time
}

// untilRead returns the time until the next read, and whether one is needed at all.
func (a *agentChecks) untilRead() (pause time.Duration, wanted bool) {
	return time.Until(a.readAt.Add(agentChecksInterval)), len(a.exposing) > 0
}

// refresh reads the checks if that is due, and returns the services to map again. A failure changes
// nothing: the catalog's own reads report it.
func (a *agentChecks) refresh(ctx context.Context, c *client) (changed nameSet) {
	if pause, wanted := a.untilRead(); !wanted || pause > 0 {
		return nil
	}
	checks, _, err := get[map[string]wireCheck](ctx, c, "agent/checks", 0)
	a.readAt = time.Now()
	if err != nil {
		return nil
	}
	targets := map[[2]string]wireCheck{}
	for _, check := range checks {
		if a.exposing[check.ServiceName] {
			targets[[2]string{check.Node, check.CheckID}] = wireCheck{ExposedPort: check.ExposedPort, Output: check.Output}
		}
	}
	if maps.Equal(targets, a.targets) {
		return nil
	}
	a.targets = targets
	return a.exposing
}

// overlay notes whether a service exposes checks. If so, it replaces the entries with copies that
// have what the agent says.
func (a *agentChecks) overlay(service string, entries []*wireEntry) {
	if !slices.ContainsFunc(entries, func(entry *wireEntry) bool { return entry.Service.Proxy != nil && entry.Service.Proxy.Expose.Checks }) {
		delete(a.exposing, service)
		return
	}
	a.exposing[service] = true
	for i, entry := range entries {
		copied := *entry
		copied.Checks, entries[i] = slices.Clone(entry.Checks), &copied
		for j := range copied.Checks {
			check := &copied.Checks[j]
			target := a.targets[[2]string{entry.Node.Node, check.CheckID}]
			check.ExposedPort, check.Output = cmp.Or(target.ExposedPort, check.ExposedPort), cmp.Or(target.Output, check.Output)
		}
	}
}
