// Package auth decides who may fetch what. A [Guard] turns a credential into a [Principal], which is
// then authorised for one proxy, and ends as soon as anything that it rests on stops being true.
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

// Options configure a [Guard].
type Options struct {
	// Methods are those that are accepted. With none, Consul's token is required if its ACLs are on.
	Methods []Method
	// Consul and Nomad are needed for their methods.
	Consul   Consul
	Nomad    Nomad
	Audience string
	// Interval is the pause between checks of a credential that is in use.
	Interval time.Duration
	// Changed, if set, is called when the [Memory] is worth saving again. It must not wait.
	Changed func()
}

// Credential is what a client came with. TLS has shown that it has the key of the chain's first.
type Credential struct {
	Token string
	Chain []*x509.Certificate
}

// Guard is safe for concurrent use.
type Guard struct {
	options             Options
	tokens, allocations *facts
	keys                keyring
	// decided is closed once the methods are known.
	decided chan struct{}

	mu                sync.Mutex
	methods           []Method
	aclsKnown, aclsOn bool
	probeErr          error
	policy            *Policy
	passes            map[*Principal]struct{}
	waiting           waiting
}

// NewGuard returns a guard with an empty policy. It needs [Guard.Run].
func NewGuard(options Options) *Guard {
	options.Audience, options.Interval = cmp.Or(options.Audience, defaultAudience), cmp.Or(options.Interval, defaultInterval)
	if options.Changed == nil {
		options.Changed = func() {}
	}
	g := &Guard{
		options: options, tokens: newFacts(options), allocations: newFacts(options), keys: keyring{nomad: options.Nomad},
		decided: make(chan struct{}), methods: options.Methods, policy: &Policy{}, passes: map[*Principal]struct{}{}, waiting: waiting{},
		probeErr: errors.New("it is not known yet whether Consul's ACLs are on"),
	}
	if len(g.methods) > 0 {
		close(g.decided)
	}
	return g
}

// Run checks credentials again until ctx ends.
func (g *Guard) Run(ctx context.Context) {
	var loops sync.WaitGroup
	loops.Go(func() { g.tokens.run(ctx) })
	loops.Go(func() { g.allocations.run(ctx) })
	if len(g.options.Methods) == 0 {
		loops.Go(func() { g.followACLs(ctx) })
	}
	loops.Wait()
}

// followACLs goes by a guess until Consul first answers, so that its outage does not hold back the
// other sources: what it said before the restart, or else that a Consul read with no token has no ACLs.
func (g *Guard) followACLs(ctx context.Context) {
	decide := sync.OnceFunc(func() { close(g.decided) })
	for pause := probePause; ; {
		asking, cancel := context.WithTimeout(ctx, askTimeout)
		on, err := g.options.Consul.HasACLs(asking)
		cancel()
		g.mu.Lock()
		if err == nil {
			if pause = g.options.Interval; !g.aclsKnown || g.aclsOn != on {
				g.aclsKnown, g.aclsOn = true, on
				g.options.Changed()
			}
		}
		methods := []Method{None}
		if g.aclsOn {
			methods = []Method{ConsulToken}
		}
		changed := (g.aclsKnown || errors.Is(err, ErrProbablyNoACLs)) && !slices.Equal(methods, g.methods)
		if changed {
			g.methods = methods
		}
		g.probeErr = cmp.Or(err, g.probeErr)
		g.mu.Unlock()
		if changed {
			decide()
			g.review()
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// SetPolicy replaces the policy, and ends the passes that it no longer supports.
func (g *Guard) SetPolicy(policy *Policy) {
	g.mu.Lock()
	g.policy = policy
	g.mu.Unlock()
	g.review()
}

func (g *Guard) review() {
	g.mu.Lock()
	passes := slices.Collect(maps.Keys(g.passes))
	g.mu.Unlock()
	for _, p := range passes {
		p.review()
	}
}

func (g *Guard) current() (*Policy, []Method) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.policy, g.methods
}

// Authenticate returns a pass that is good for no proxy yet, and that ends with ctx at the latest.
// The caller closes it.
func (g *Guard) Authenticate(ctx context.Context, presented Credential) (*Principal, error) {
	if err := g.awaitMethods(ctx); err != nil {
		return nil, err
	}
	p := &Principal{guard: g, presented: presented}
	p.life, p.end = context.WithCancelCause(ctx)
	policy, methods := g.current()
	var err error
	if p.method, err = methodFor(presented, policy, methods); err == nil {
		err = p.verify(ctx, policy)
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	g.mu.Lock()
	g.passes[p] = struct{}{}
	g.waiting.add(p)
	overtaken := g.policy != policy || !slices.Equal(g.methods, methods)
	g.mu.Unlock()
	if overtaken {
		p.review()
	}
	return p, nil
}

func (g *Guard) awaitMethods(ctx context.Context) error {
	select {
	case <-g.decided:
		return nil
	case <-ctx.Done():
	case <-time.After(askTimeout):
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return unverifiable(g.probeErr)
}

// methodFor sees to it that Consul is shown no token of another kind.
func methodFor(presented Credential, policy *Policy, methods []Method) (Method, error) {
	accepts := func(m Method) bool { return slices.Contains(methods, m) }
	token := presented.Token
	switch {
	case accepts(None):
		return None, nil
	case !xdstoken.IsWord(token):
	case accepts(FileToken) && len(policy.Tokens[DigestOf(token)]) > 0:
		return FileToken, nil
	case accepts(WorkloadIdentity) && isJWT(token):
		return WorkloadIdentity, nil
	case accepts(ConsulToken) && !isJWT(token):
		return ConsulToken, nil
	}
	switch {
	case accepts(Certificate) && len(presented.Chain) > 0:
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
