package xds

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/xds/internal/resource"
)

// poison is what a picky proxy usually rejects.
const poison = "poison"

// duplicateDomain is what Envoy says of a dry run that is otherwise sound.
const duplicateDomain = "Only unique values for domains are permitted. Duplicate entry of domain muster-dry-run.invalid in route http"

// picky rejects the resources that have a text in them, as Envoy would: it applies the good clusters
// and listeners of a response and names the others, and of other types it stops at the first bad one.
type picky struct {
	*client
	dislikes [resource.TypeCount]string
	// cause is what it says of a bad resource.
	cause string
	// running has the bytes of what it has accepted, by name.
	running    [resource.TypeCount]map[string]string
	rejections int
	// afterUpdate checks what has to hold at every moment.
	afterUpdate func()
}

// picky connects a proxy that rejects a text in one type.
func (f *fixture) picky(identity catalog.ProxyIdentity, kind resource.Type, text string) *picky {
	p := &picky{client: f.connect(identity), cause: "I dislike " + text, afterUpdate: func() {}}
	for kind := range p.running {
		p.running[kind] = map[string]string{}
	}
	p.dislikes[kind] = text
	p.subscribe(cds)
	return p
}

// honest connects a proxy that rejects poison in any type.
func (f *fixture) honest(identity catalog.ProxyIdentity) *picky {
	p := f.picky(identity, cds, poison)
	p.dislikes[lds], p.dislikes[rds] = poison, poison
	return p
}

// settle lets proxies reply in turn, until none is sent anything more.
func settle(proxies ...*picky) {
	const endless = 1000
	for range endless {
		busy := false
		for _, p := range proxies {
			busy = p.step() || busy
		}
		if !busy {
			return
		}
	}
	proxies[0].t.Fatalf("the updates never end")
}

func (p *picky) settle() { settle(p) }

// moveTo reconnects, as Envoy does, with all that it has.
func (p *picky) moveTo(f *fixture) {
	p.hangUp()
	p.open(f)
	for _, kind := range []resource.Type{cds, eds, lds, rds} {
		p.subscribe(kind, p.types[kind].names...)
	}
}

func (p *picky) step() bool {
	u, ok := p.next()
	if !ok {
		return false
	}
	if !p.delta && u.kind.IsRoot() {
		u.changed = slices.Sorted(maps.Keys(p.types[u.kind].resources))
	}
	faults := p.apply(u)
	if u.kind == cds {
		p.follow(eds, cds)
	}
	switch {
	case len(faults) == 0:
		p.ack(u.kind)
	case u.kind.IsRoot():
		p.nack(u.kind, "Error adding/updating "+u.kind.String()+" "+strings.Join(faults, "\n"))
	default:
		p.nack(u.kind, faults[0])
	}
	if u.kind == lds {
		p.follow(rds, lds)
	} else if !p.types[lds].requested {
		p.subscribe(lds)
	}
	if len(faults) > 0 && faults[0] != duplicateDomain {
		p.rejections++
	}
	p.afterUpdate()
	return true
}

func (p *picky) apply(u update) (faults []string) {
	for _, name := range u.removed {
		delete(p.running[u.kind], name)
	}
	for _, name := range u.changed {
		body := string(p.types[u.kind].resources[name].GetResource().GetValue())
		disliked := p.dislikes[u.kind] != "" && strings.Contains(body, p.dislikes[u.kind])
		switch {
		case disliked && u.kind.IsRoot():
			faults = append(faults, fmt.Sprintf("%s: %s", name, p.cause))
		case disliked:
			return []string{p.cause}
		case strings.Contains(body, "muster-dry-run.invalid"):
			return []string{duplicateDomain}
		default:
			p.running[u.kind][name] = body
		}
	}
	return faults
}

// follow subscribes to the endpoints of its clusters, or the tables of its HTTP listeners.
func (p *picky) follow(kind, of resource.Type) {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(p.running[of])), func(name string) bool {
		return of == lds && !strings.Contains(p.running[lds][name], "HttpConnectionManager")
	})
	if !slices.Equal(names, p.types[kind].names) {
		p.subscribe(kind, names...)
	}
}

// expectRunning checks that each text is in what it has accepted of a type, or after a "!" that it is not.
func (p *picky) expectRunning(kind resource.Type, texts ...string) {
	p.t.Helper()
	all := strings.Join(slices.Collect(maps.Values(p.running[kind])), "\n")
	for _, text := range texts {
		if text, absent := strings.CutPrefix(text, "!"); strings.Contains(all, text) == absent {
			p.t.Fatalf("whether its %s have %q is %t: %q", kind, text, absent, all)
		}
	}
}
