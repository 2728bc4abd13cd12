package server

import (
	"context"
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/acme"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/wakeup"
	"github.com/muster/muster/xds"
)

var errNoStore = config.Usagef("ACME has nowhere to keep certificates, as the server has no state folder: pass --store or --state-dir")

// checkStore refuses resolvers on a server that would order their certificates anew at each start.
func (s *Server) checkStore(c *config.Config) error {
	if c.UsesACME() && s.running.Store == "" && s.running.Outages().StateDir == "" {
		return errNoStore
	}
	return nil
}

// openACME makes the manager, and puts the certificates that it has into the rules before the first change is made of those.
func (s *Server) openACME(ctx context.Context) (*acme.Manager, error) {
	if err := s.checkStore(s.running); err != nil {
		return nil, err
	}
	shared, err := s.running.OpenStore()
	if err != nil {
		return nil, err
	}
	manager := acme.New(acme.Options{
		Store: shared, StateDir: s.running.Outages().StateDir, Logger: s.logger,
		Demand: s.certificateDemand, HasGateway: s.hasGateway, Changed: s.rules.republish,
	})
	s.rules.useACME(ctx, manager)
	return manager, nil
}

func (s *Server) certificateDemand() map[string]fleet.CertificateDemand {
	if !wakeup.IsClosed(s.xds.Ready()) {
		return nil
	}
	return s.Survey().CertificateDemand()
}

// hasGateway reports whether a gateway of a fleet has its configuration. One that stays out of step for some other cause counts too.
func (s *Server) hasGateway(fleetName string) bool {
	return slices.ContainsFunc(s.xds.Proxies(), func(p xds.ProxyStatus) bool {
		return p.Gateway == fleetName && (p.State == "synced" || time.Since(p.ConnectedAt) > 30*time.Second)
	})
}

// useACME starts taking certificates from a manager.
func (r *liveRules) useACME(ctx context.Context, manager *acme.Manager) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.acme.Store(manager)
	r.configureACME()
	manager.ReadStore(ctx)
	r.publish()
}

// withACME adds to a fleet's secrets what ACME has for it. A command that only reads the sources opens no store, and plans as if
// a certificate had been issued.
func (r *liveRules) withACME(f *fleet.Fleet, secrets fleet.Secrets) fleet.Secrets {
	const assumed = "issued-by-acme"
	if manager := r.acme.Load(); manager != nil {
		return secrets.With(manager.Supply(f.Name))
	} else if len(f.Resolvers) == 0 {
		return secrets
	}
	return secrets.With(fleet.ACMESupply{Certificates: []fleet.Certificate{
		{Name: assumed, Chain: fleet.File{Path: assumed + ".crt"}, Key: fleet.File{Path: assumed + ".key"}, ByACME: true},
	}})
}

func (r *liveRules) acmeProblems() []catalog.Problem {
	if manager := r.acme.Load(); manager != nil {
		return manager.Problems()
	}
	return nil
}

func (r *liveRules) acmeCertificates() []explain.Certificate {
	if manager := r.acme.Load(); manager != nil {
		return manager.Certificates()
	}
	return nil
}
