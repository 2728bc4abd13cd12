package server

import (
	"context"

	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/sealed"
)

// Survey reads what is served now.
func (p *Pipeline) Survey() explain.Survey { return sealed.Inside[func() explain.Survey](p.server)() }

func (p *Pipeline) facts() explain.Facts {
	services := p.catalog.Services()
	return explain.Facts{
		Survey:   p.Survey(),
		Services: services,
		Find:     func(name string) (*merged.Service, error) { return findService(services, name) },
	}
}

// Routes lists every route of every fleet.
func (p *Pipeline) Routes(context.Context) ([]explain.Route, error) {
	if !p.isReady() {
		return nil, admin.ErrNotReady
	}
	return p.facts().Routes(), nil
}

// Explain answers a question about a URL, a service or a call.
func (p *Pipeline) Explain(_ context.Context, question explain.Question) (*explain.Answer, error) {
	if !p.isReady() {
		return nil, admin.ErrNotReady
	}
	facts := p.facts()
	facts.Problems = p.Problems()
	return facts.Answer(question)
}
