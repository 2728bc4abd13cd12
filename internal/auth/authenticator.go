// Package auth decides who may fetch what. An [Authenticator] turns a credential into a [Principal],
// which is then authorised for one proxy, and ends as soon as anything that it rests on stops being true.
package auth

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/muster/muster/internal/envoyconf/xdstoken"
)

const (
	defaultAudience = "muster"
	defaultInterval = 10 * time.Second
	probePause      = 250 * time.Millisecond
)

// Options configure an [Authenticator].
type Options struct {
	// Methods are those that are accepted. With none, Consul's token is required if its ACLs are on.
	Methods []Method
	// Consul and Nomad are needed for their methods.
	Consul   Consul
	Nomad    Nomad
	Audience string
	// Interval is the pause between checks of a credential that is in use.
	Interval time.Duration
	// Changed, if set, is called when the [State] is worth saving again. It must not wait.
	Changed func()
}

// Credential is what a client presents. TLS has shown that it has the key of the chain's first certificate.
type Credential struct {
	Token string
	Chain []*x509.Certificate
}

// Authenticator checks credentials, and keeps checking those that are in use. It is safe for concurrent use.
type Authenticator struct {
	options             Options
	tokens, allocations *checkCache
	keys                keyring
	// decided is closed once the methods are known.
	decided chan struct{}

	mu                sync.Mutex
	methods           []Method
	aclsKnown, aclsOn bool
	// probeErr is why it is not known whether Consul's ACLs are on.
	probeErr   error
	policy     *Policy
	principals map[*Principal]struct{}
	waiting    waitingList
}

// NewAuthenticator returns an authenticator with an empty policy. The caller must call [Authenticator.Run].
func NewAuthenticator(options Options) *Authenticator {
	options.Audience, options.Interval = cmp.Or(options.Audience, defaultAudience), cmp.Or(options.Interval, defaultInterval)
	if options.Changed == nil {
		options.Changed = func() {}
	}
	a := &Authenticator{
		options: options, tokens: newCheckCache(options), allocations: newCheckCache(options), keys: keyring{nomad: options.Nomad},
		decided: make(chan struct{}), methods: options.Methods, policy: &Policy{},
		principals: map[*Principal]struct{}{}, waiting: waitingList{},
		probeErr: errors.New("it is not known yet whether Consul's ACLs are on"),
	}
	if len(a.methods) > 0 {
		close(a.decided)
	}
	return a
}

// Run checks credentials again until ctx ends.
func (a *Authenticator) Run(ctx context.Context) {
	var loops sync.WaitGroup
	loops.Go(func() { a.tokens.run(ctx) })
	loops.Go(func() { a.allocations.run(ctx) })
	if len(a.options.Methods) == 0 {
		loops.Go(func() { a.followACLs(ctx) })
	}
	loops.Wait()
}

// followACLs requires a Consul token for as long as Consul's ACLs are on. Until Consul first answers it goes by a
// guess, so that its outage does not block the other sources: what it said before the restart, or else that a Consul
// which is read with no token has no ACLs.
func (a *Authenticator) followACLs(ctx context.Context) {
	decide := sync.OnceFunc(func() { close(a.decided) })
	for pause := probePause; ; {
		lookupCtx, cancel := context.WithTimeout(ctx, lookupTimeout)
		on, err := a.options.Consul.HasACLs(lookupCtx)
		cancel()
		a.mu.Lock()
		if err == nil {
			pause = a.options.Interval
		}
		if err == nil && (!a.aclsKnown || a.aclsOn != on) {
			a.aclsKnown, a.aclsOn = true, on
			a.options.Changed()
		}
		methods := []Method{None}
		if a.aclsOn {
			methods = []Method{ConsulToken}
		}
		changed := (a.aclsKnown || errors.Is(err, ErrProbablyNoACLs)) && !slices.Equal(methods, a.methods)
		if changed {
			a.methods = methods
		}
		a.probeErr = cmp.Or(err, a.probeErr)
		a.mu.Unlock()
		if changed {
			decide()
			a.review()
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// SetPolicy replaces the policy, and ends the principals that it no longer supports.
func (a *Authenticator) SetPolicy(policy *Policy) {
	a.mu.Lock()
	a.policy = policy
	a.mu.Unlock()
	a.review()
}

// review ends the principals that the current policy and methods do not support.
func (a *Authenticator) review() {
	a.mu.Lock()
	principals := slices.Collect(maps.Keys(a.principals))
	a.mu.Unlock()
	for _, p := range principals {
		p.review()
	}
}

func (a *Authenticator) current() (*Policy, []Method) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.policy, a.methods
}

// Authenticate returns a principal that is authorised for no proxy yet, and that ends with ctx at the latest. The
// caller closes it.
func (a *Authenticator) Authenticate(ctx context.Context, credential Credential) (*Principal, error) {
	if err := a.awaitMethods(ctx); err != nil {
		return nil, err
	}
	p := &Principal{authenticator: a, credential: credential}
	p.ctx, p.cancel = context.WithCancelCause(ctx)
	policy, methods := a.current()
	var err error
	p.method, err = methodFor(credential, policy, methods)
	if err == nil {
		err = p.verify(ctx, policy)
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	a.mu.Lock()
	a.principals[p] = struct{}{}
	a.waiting.add(p)
	changedMeanwhile := a.policy != policy || !slices.Equal(a.methods, methods)
	a.mu.Unlock()
	if changedMeanwhile {
		p.review()
	}
	return p, nil
}

// awaitMethods waits, for a bounded time, until it is known which methods are accepted.
func (a *Authenticator) awaitMethods(ctx context.Context) error {
	select {
	case <-a.decided:
		return nil
	case <-ctx.Done():
	case <-time.After(lookupTimeout):
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return unverifiable(a.probeErr)
}

// methodFor picks the method by which a credential is checked. It sees to it that Consul is shown no token of another kind.
func methodFor(credential Credential, policy *Policy, methods []Method) (Method, error) {
	accepts := func(m Method) bool { return slices.Contains(methods, m) }
	token := credential.Token
	switch {
	case accepts(None):
		return None, nil
	case !xdstoken.IsWord(token):
		// It is no token of any kind.
	case accepts(FileToken) && len(policy.Tokens[DigestOf(token)]) > 0:
		return FileToken, nil
	case accepts(WorkloadIdentity) && isJWT(token):
		return WorkloadIdentity, nil
	case accepts(ConsulToken) && !isJWT(token):
		return ConsulToken, nil
	}
	switch {
	case accepts(Certificate) && len(credential.Chain) > 0:
		return Certificate, nil
	case token != "":
		return "", invalid(unknownToken)
	}
	names := make([]string, len(methods))
	for i, m := range methods {
		names[i] = string(m)
	}
	return "", &Refusal{Missing, "a credential is required", "the server accepts " + strings.Join(names, ", ")}
}
