package auth

import (
	"context"
	"errors"
	"fmt"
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

// Principal is one stream's proven credential.
type Principal struct {
	guard     *Guard
	presented Credential
	method    Method
	life      context.Context //nolint:containedctx // It is the pass's lifetime.
	end       context.CancelCauseFunc

	accessor string
	workload workload
	expiry   *time.Timer
	// authorized is what [Principal.WhenAuthorized] was given.
	authorized func()

	// These are guarded by the mutex of the facts.
	facts  []*fact
	closed bool

	mu sync.Mutex
	// proxy is nil until the pass is authorised.
	proxy  *Proxy
	ground ground
}

// ground is one way in which a credential can be good for a proxy.
type ground struct {
	// needs is what Consul has to let the token write, if anything.
	needs Resource
	// services are those that a gRPC library may then ask for.
	services []catalog.ServiceName
}

// Method is the kind of the credential.
func (p *Principal) Method() Method { return p.method }

// ConsulToken is the client's token if it may be shown to Consul, and otherwise empty.
func (p *Principal) ConsulToken() string {
	if p.method == ConsulToken || p.method == None {
		return p.presented.Token
	}
	return ""
}

// Context ends when the pass does. If its cause is a [Refusal], the stream is to be cut off.
func (p *Principal) Context() context.Context { return p.life }

// Close ends the pass.
func (p *Principal) Close() {
	g := p.guard
	if p.end(nil); p.expiry != nil {
		p.expiry.Stop()
	}
	if p.method == WorkloadIdentity {
		g.allocations.release(p)
	} else {
		g.tokens.release(p)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.passes, p)
	g.waiting.remove(p)
}

func (p *Principal) verify(ctx context.Context, policy *Policy) (err error) {
	g := p.guard
	var expiry time.Time
	switch p.method {
	case None, FileToken:
	case Certificate:
		_, expiry, err = policy.namesOf(p.presented.Chain)
	case ConsulToken:
		token := p.presented.Token
		p.accessor, err = g.tokens.hold(ctx, p, question{token: DigestOf(token)}, func(ctx context.Context) (string, error) {
			accessor, err := g.options.Consul.Accessor(ctx, token)
			if accessor == anonymousAccessor {
				return "", &Refusal{Invalid, unknownToken, "it is Consul's anonymous token"}
			}
			return accessor, consulVerdict(err)
		})
	case WorkloadIdentity:
		if p.workload, err = g.keys.verify(p.presented.Token, g.options.Audience); err == nil {
			expiry = p.workload.Expiry.Time()
			_, err = g.allocations.hold(ctx, p, question{allocation: p.workload.Allocation}, g.askRuns(p.workload.Namespace, p.workload.Allocation))
		}
	}
	if err == nil && !expiry.IsZero() {
		p.expiry = time.AfterFunc(time.Until(expiry), func() { p.end(expired()) })
	}
	return err
}

func consulVerdict(err error) error {
	if errors.Is(err, ErrUnknownToken) || errors.Is(err, ErrNoACLs) || errors.Is(err, ErrForeignToken) {
		return &Refusal{Invalid, unknownToken, err.Error()}
	}
	return err
}

func (g *Guard) askRuns(namespace, allocation string) askFunc {
	return func(ctx context.Context) (string, error) {
		runs, err := g.options.Nomad.Runs(ctx, namespace, allocation)
		if err == nil && !runs {
			err = &Refusal{Invalid, "the workload identity is not that of a running allocation", fmt.Sprintf("%s in namespace %s", allocation, namespace)}
		}
		return "", err
	}
}

func (g *Guard) askMayWrite(token string, resource Resource) askFunc {
	return func(ctx context.Context) (string, error) {
		may, err := g.options.Consul.MayWrite(ctx, token, resource)
		if err == nil && !may {
			return "", forbidden("the Consul token lacks %s:write on %q", resource.Type, resource.Name)
		}
		if errors.Is(err, ErrUnknownToken) {
			g.tokens.refute(question{token: DigestOf(token)}, consulVerdict(err))
		}
		return "", consulVerdict(err)
	}
}

// Authorize makes the pass good for a proxy, in place of any other. For a gRPC library it returns
// the services that may be asked for. An error ends the pass. Calls must not overlap.
func (p *Principal) Authorize(proxy Proxy) ([]catalog.ServiceName, error) {
	if err := context.Cause(p.life); err != nil {
		return nil, err
	}
	policy, _ := p.guard.current()
	grounds, err := p.grounds(policy, proxy)
	for _, each := range grounds {
		if err = nil; each.needs != (Resource{}) {
			token := p.presented.Token
			_, err = p.guard.tokens.hold(p.life, p, question{token: DigestOf(token), resource: each.needs}, p.guard.askMayWrite(token, each.needs))
		}
		if err != nil {
			continue
		}
		p.mu.Lock()
		p.proxy, p.ground = &proxy, each
		p.mu.Unlock()
		p.stopWaiting()
		if latest, _ := p.guard.current(); latest != policy {
			p.review()
		}
		return each.services, context.Cause(p.life)
	}
	p.end(err)
	return nil, context.Cause(p.life)
}

// Proves reports whether Authorize would now succeed, and leaves the pass as it is.
func (p *Principal) Proves(proxy Proxy) bool {
	policy, _ := p.guard.current()
	grounds, _ := p.grounds(policy, proxy)
	// A pass holds only one right, and this one must not take its place.
	asker, token := &Principal{end: func(error) {}}, p.presented.Token
	defer p.guard.tokens.release(asker)
	return p.life.Err() == nil && slices.ContainsFunc(grounds, func(each ground) bool {
		if each.needs == (Resource{}) {
			return true
		}
		_, err := p.guard.tokens.hold(p.life, asker, question{token: DigestOf(token), resource: each.needs}, p.guard.askMayWrite(token, each.needs))
		return err == nil
	})
}

// review ends the pass unless the present policy supports it.
func (p *Principal) review() {
	p.mu.Lock()
	defer p.mu.Unlock()
	policy, methods := p.guard.current()
	_, err := p.names(policy)
	if !slices.Contains(methods, p.method) {
		err = &Refusal{Missing, "another credential is required", "Consul's ACLs have been turned on or off"}
	}
	if err == nil && p.proxy != nil {
		var grounds []ground
		same := func(g ground) bool { return g.needs == p.ground.needs && slices.Equal(g.services, p.ground.services) }
		if grounds, err = p.grounds(policy, *p.proxy); err == nil && !slices.ContainsFunc(grounds, same) {
			err = forbidden("the configuration that admitted it has changed")
		}
	}
	if err != nil {
		p.end(err)
	}
}

// names are those by which the policy knows a certificate or a token from a file.
func (p *Principal) names(policy *Policy) (names []Name, err error) {
	switch p.method {
	case None, ConsulToken, WorkloadIdentity:
	case Certificate:
		names, _, err = policy.namesOf(p.presented.Chain)
	case FileToken:
		if names = policy.Tokens[DigestOf(p.presented.Token)]; len(names) == 0 {
			err = invalid(unknownToken)
		}
	}
	return names, err
}

// grounds returns at least one, or why there is none.
func (p *Principal) grounds(policy *Policy, proxy Proxy) (grounds []ground, err error) {
	names, err := p.names(policy)
	switch {
	case err != nil:
		return nil, err
	case p.method == None && policy.listsCredentialsFor(proxy):
		return nil, &Refusal{Forbidden, "no credential can be checked for it", "the configuration lists its credentials, but Consul's ACLs are off, or Consul has not answered yet: turn them on, or remove the list"}
	case p.method == None:
		return []ground{{}}, nil
	case proxy.Proxyless:
		for _, clients := range policy.Proxyless {
			grounds = append(grounds, p.groundsAmong(clients.Members, names, clients.Services)...)
		}
		err = forbidden("no entry of auth.grpc_clients lists it")
	case proxy.Fleet == "":
		return p.sidecarGrounds(policy, names, proxy)
	case policy.Fleets[proxy.Fleet].IsEmpty():
		return nil, &Refusal{Reason: Forbidden, Told: "no credential may join this fleet: " + HowToAdmit}
	default:
		grounds, err = p.groundsAmong(policy.Fleets[proxy.Fleet], names, nil), forbidden("it is not among the credentials of gateway %s", proxy.Fleet)
	}
	if len(grounds) == 0 {
		return nil, err
	}
	return grounds, nil
}

func (p *Principal) groundsAmong(members Members, names []Name, services []catalog.ServiceName) (grounds []ground) {
	if slices.ContainsFunc(names, func(name Name) bool { return slices.Contains(members.Names, name) }) ||
		p.method == WorkloadIdentity && slices.Contains(members.Jobs, Job{p.workload.Namespace, p.workload.Job}) ||
		p.method == ConsulToken && slices.Contains(members.Accessors, p.accessor) {
		return []ground{{services: services}}
	}
	if p.method == ConsulToken {
		for _, resource := range members.Writers {
			grounds = append(grounds, ground{resource, services})
		}
	}
	return grounds
}

func (p *Principal) sidecarGrounds(policy *Policy, names []Name, proxy Proxy) ([]ground, error) {
	options, service := p.guard.options, proxy.Service
	switch {
	// The token is judged in the default namespace, which is the only one that is read from Consul.
	case p.method == ConsulToken && service.Source == options.Consul.Name() && service.Name.Namespace == catalog.DefaultNamespace:
		return []ground{{needs: Resource{"service", service.Name.Name}}}, nil
	case p.method == WorkloadIdentity && service.Source == options.Nomad.Name() &&
		service.Name.Namespace == p.workload.Namespace && proxy.Allocation == p.workload.Allocation:
		return []ground{{}}, nil
	case slices.ContainsFunc(names, func(name Name) bool { return slices.Contains(policy.Sidecars[name], service) }):
		return []ground{{}}, nil
	}
	return nil, forbidden("this %s credential does not prove that sidecar of service %s from %s", p.method, service.Name, service.Source)
}
