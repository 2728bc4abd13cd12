package auth

import (
	"context"
	"errors"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
)

// parallelStandIns is how many of a proxy's further rights wait for an answer together. It keeps a catalog that hangs from
// costing one timeout for each.
const parallelStandIns = 64

// standIn is a further sidecar that a principal has been authorised as.
type standIn struct {
	grant grant
	// dependent holds the check of the grant, as a principal depends on only one right.
	dependent *Principal
}

// AuthorizeStandIns authorises the principal as further sidecars, in place of any others, as a terminating gateway must be for each
// service whose key it gets. It returns those that the credential is not good for. The principal ends when it loses a right that it
// was granted, and with an error, which is that a right cannot be checked though the catalog is not known to be down. Calls must not overlap.
func (p *Principal) AuthorizeStandIns(sidecars []Proxy) (refused []Proxy, err error) {
	policy, _ := p.authenticator.current()
	missing := p.keepStandIns(sidecars)
	outcomes := make([]error, len(missing))
	var checks errgroup.Group
	checks.SetLimit(parallelStandIns)
	for i, sidecar := range missing {
		checks.Go(func() error {
			outcomes[i] = p.addStandIn(policy, sidecar)
			return nil
		})
	}
	_ = checks.Wait() // The outcomes are apart.
	for i, outcome := range outcomes {
		if refusal, is := errors.AsType[*Refusal](outcome); is && p.goesOnAfter(refusal) {
			refused = append(refused, missing[i])
		} else if outcome != nil {
			p.cancel(outcome)
		}
	}
	if latest, _ := p.authenticator.current(); latest != policy {
		p.review()
	}
	if p.ctx.Err() != nil {
		// Close may have come before some of the checks.
		p.keepStandIns(nil)
	}
	return refused, context.Cause(p.ctx)
}

// goesOnAfter reports whether a refusal costs the principal only one stand-in. No refusal is remembered, so during an outage a
// right that was never granted cannot be checked, and must not cost a gateway the services whose rights are remembered.
func (p *Principal) goesOnAfter(refusal *Refusal) bool {
	return refusal.Reason == Forbidden || refusal.Reason == Unverifiable && p.authenticator.tokens.isFailing()
}

// keepStandIns gives up the stand-ins that are not wanted, and returns the wanted ones that the principal lacks.
func (p *Principal) keepStandIns(wanted []Proxy) (missing []Proxy) {
	p.mu.Lock()
	unwanted := maps.Clone(p.standIns)
	for _, sidecar := range wanted {
		if _, held := p.standIns[sidecar]; !held {
			missing = append(missing, sidecar)
		}
		delete(unwanted, sidecar)
	}
	for sidecar := range unwanted {
		delete(p.standIns, sidecar)
	}
	p.mu.Unlock()
	for _, each := range unwanted {
		p.authenticator.tokens.release(each.dependent)
	}
	return missing
}

func (p *Principal) addStandIn(policy *Policy, sidecar Proxy) error {
	grants, err := p.grants(policy, sidecar)
	for _, each := range grants {
		dependent := &Principal{cancel: p.cancel}
		err = p.requireRight(dependent, each.needs)
		if err != nil {
			continue
		}
		p.mu.Lock()
		if p.standIns == nil {
			p.standIns = map[Proxy]standIn{}
		}
		p.standIns[sidecar] = standIn{each, dependent}
		p.mu.Unlock()
		return nil
	}
	return err
}

// reviewGrant returns an error unless a policy still gives the principal a grant that it has for a proxy.
func (p *Principal) reviewGrant(policy *Policy, proxy Proxy, held grant) error {
	grants, err := p.grants(policy, proxy)
	same := func(g grant) bool { return g.needs == held.needs && slices.Equal(g.services, held.services) }
	if err == nil && !slices.ContainsFunc(grants, same) {
		return forbidden("the configuration that admitted it has changed")
	}
	return err
}
