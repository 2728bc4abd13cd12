package server

import (
	"context"

	"github.com/muster/muster/cmd/muster/internal/admin"
)

// Digests are computed when they are asked for, so that a change costs nothing for them.
func (p *Pipeline) Digests(context.Context) ([]admin.Digest, error) {
	if !p.isReady() {
		return nil, admin.ErrNotReady
	}
	digests := []admin.Digest{}
	for _, service := range p.catalog.Services() {
		digest, err := service.Digest()
		if err != nil {
			return nil, err
		}
		digests = append(digests, admin.Digest{Service: service.Name.String(), Source: service.Source, Digest: digest})
	}
	return digests, nil
}
