package auth

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/catalog"
)

const (
	unknownToken = "the token is not accepted"
	// anonymousAccessor is that of the token which every Consul has, and whose secret is public.
	anonymousAccessor = "00000000-0000-0000-0000-000000000002"
)

// Principal is the authenticated client of one stream.
type Principal struct {
	authenticator *Authenticator
	credential    Credential
	method        Method
	ctx           context.Context //nolint:containedctx // It is the principal's lifetime.
	cancel        context.CancelCauseFunc

	// accessor is the public name of a Consul token, and workload is what a workload identity says.
	accessor string
	workload workload
	expiry   *time.Timer
	// onAuthorized is what [Principal.WhenAuthorized] was given.
	onAuthorized func()

	// checks are those that it depends on. They and closed are guarded by the mutex of their checkCache.
	checks []*check
	closed bool

	mu sync.Mutex
	// proxy is nil until the principal is authorised.
	proxy    *Proxy
	grant    grant
	standIns map[Proxy]standIn
}

// Method is the kind of the credential.
func (p *Principal) Method() Method { return p.method }

// ConsulToken is the client's token if it may be shown to Consul, and otherwise empty.
func (p *Principal) ConsulToken() string {
	if p.method == ConsulToken || p.method == None {
		return p.credential.Token
	}
	return ""
}

// Context ends when the principal does. If its cause is a [Refusal], the stream is to be cut off.
func (p *Principal) Context() context.Context { return p.ctx }

// Close ends the principal, and stops the checks that only it needs.
func (p *Principal) Close() {
	a := p.authenticator
	p.cancel(nil)
	if p.expiry != nil {
		p.expiry.Stop()
	}
	if p.method == WorkloadIdentity {
		a.allocations.release(p)
	} else {
		a.tokens.release(p)
	}
	p.keepStandIns(nil)
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.principals, p)
	a.waiting.remove(p)
}

// verify checks the credential by its method, and has the principal end when it expires.
func (p *Principal) verify(ctx context.Context, policy *Policy) (err error) {
	a := p.authenticator
	var expiry time.Time
	switch p.method {
	case None, FileToken:
	case Certificate:
		_, expiry, err = policy.namesOf(p.credential.Chain)
	case ConsulToken:
		token := p.credential.Token
		p.accessor, err = a.tokens.require(ctx, p, checkKey{token: DigestOf(token)}, func(ctx context.Context) (string, error) {
			accessor, err := a.options.Consul.Accessor(ctx, token)
			if accessor == anonymousAccessor {
				return "", &Refusal{Invalid, unknownToken, "it is Consul's anonymous token"}
			}
			return accessor, consulRefusal(err)
		})
	case WorkloadIdentity:
		p.workload, err = a.keys.verify(p.credential.Token, a.options.Audience)
		if err != nil {
			return err
		}
		expiry = p.workload.Expiry.Time()
		namespace, allocation := p.workload.Namespace, p.workload.Allocation
		_, err = a.allocations.require(ctx, p, checkKey{allocation: allocation}, func(ctx context.Context) (string, error) {
			runs, err := a.options.Nomad.Runs(ctx, namespace, allocation)
			if err == nil && !runs {
				err = &Refusal{Invalid, "the workload identity is not that of a running allocation", allocation + " in namespace " + namespace}
			}
			return "", err
		})
	}
	if err == nil && !expiry.IsZero() {
		p.expiry = time.AfterFunc(time.Until(expiry), func() { p.cancel(expired()) })
	}
	return err
}

// consulRefusal turns those of Consul's errors that condemn a token into a [Refusal]. Others pass through.
func consulRefusal(err error) error {
	if errors.Is(err, ErrUnknownToken) || errors.Is(err, ErrNoACLs) || errors.Is(err, ErrForeignToken) {
		return &Refusal{Invalid, unknownToken, err.Error()}
	}
	return err
}

// requireRight checks that the Consul token may write a resource, unless that is zero. The dependent ends if the right is lost.
func (p *Principal) requireRight(dependent *Principal, resource Resource) error {
	if resource == (Resource{}) {
		return nil
	}
	a, token := p.authenticator, p.credential.Token
	key := checkKey{token: DigestOf(token), resource: resource}
	_, err := a.tokens.require(p.ctx, dependent, key, func(ctx context.Context) (string, error) {
		may, err := a.options.Consul.MayWrite(ctx, token, resource)
		if err == nil && !may {
			return "", forbidden("the Consul token lacks %s", resource.rights())
		}
		if errors.Is(err, ErrUnknownToken) {
			a.tokens.revoke(checkKey{token: DigestOf(token)}, consulRefusal(err))
		}
		return "", consulRefusal(err)
	})
	return err
}

// Authorize authorises the principal for a proxy, in place of any other. For a gRPC library it returns the services
// that may be asked for. An error ends the principal. Calls must not overlap.
func (p *Principal) Authorize(proxy Proxy) ([]catalog.ServiceName, error) {
	if err := context.Cause(p.ctx); err != nil {
		return nil, err
	}
	policy, _ := p.authenticator.current()
	grants, err := p.grants(policy, proxy)
	for _, each := range grants {
		err = p.requireRight(p, each.needs)
		if err != nil {
			continue
		}
		p.mu.Lock()
		p.proxy, p.grant = &proxy, each
		p.mu.Unlock()
		p.stopWaiting()
		if latest, _ := p.authenticator.current(); latest != policy {
			p.review()
		}
		return each.services, context.Cause(p.ctx)
	}
	p.cancel(err)
	return nil, context.Cause(p.ctx)
}

// CanAuthorize reports whether Authorize would now succeed, and leaves the principal as it is.
func (p *Principal) CanAuthorize(proxy Proxy) bool {
	policy, _ := p.authenticator.current()
	grants, _ := p.grants(policy, proxy)
	// A principal depends on only one right, and this one must not take its place.
	probe := &Principal{cancel: func(error) {}}
	defer p.authenticator.tokens.release(probe)
	return p.ctx.Err() == nil && slices.ContainsFunc(grants, func(each grant) bool { return p.requireRight(probe, each.needs) == nil })
}

// review ends the principal unless the current policy supports it.
func (p *Principal) review() {
	p.mu.Lock()
	defer p.mu.Unlock()
	policy, methods := p.authenticator.current()
	_, err := p.names(policy)
	if !slices.Contains(methods, p.method) {
		err = &Refusal{Missing, "another credential is required", "Consul's ACLs have been turned on or off"}
	}
	if err == nil && p.proxy != nil {
		err = p.reviewGrant(policy, *p.proxy, p.grant)
	}
	for sidecar, each := range p.standIns {
		err = cmp.Or(err, p.reviewGrant(policy, sidecar, each.grant))
	}
	if err != nil {
		p.cancel(err)
	}
}
