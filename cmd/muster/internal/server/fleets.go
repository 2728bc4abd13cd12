package server

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"sort"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/credentials/certfiles"
	"github.com/muster/muster/internal/files/filewatch"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/internal/sealed"
	"github.com/muster/muster/internal/wiring"
	"github.com/muster/muster/xds"
)

// fleetsOf converts and checks the configured fleets, without reading their files.
func fleetsOf(c *config.Config) (fleets []*fleet.Fleet, err error) {
	for _, g := range c.Gateways {
		f, err := g.Fleet()
		if err != nil {
			return nil, err
		}
		fleets = append(fleets, f)
	}
	if len(fleets) == 0 || checkFleets(fleets) == nil {
		return fleets, nil
	}
	// The mistake is on the line of the first fleet that fails together with those before it.
	i := sort.Search(len(fleets)-1, func(i int) bool { return checkFleets(fleets[:i+1]) != nil })
	switch err := checkFleets(fleets[:i+1]); {
	case c.Gateways[i].File == "":
		return nil, config.Usagef("--gateway: %w", err)
	case slices.ContainsFunc(fleets[i].Patches, func(p fleet.Patch) bool { return strings.Contains(err.Error(), p.Origin+":") }):
		// The patch's own place is the more exact.
		return nil, cmp.Or(errors.Unwrap(err), err)
	default:
		return nil, c.Gateways[i].Errorf("%w", err)
	}
}

func checkFleets(fleets []*fleet.Fleet) error {
	if _, err := xds.NewServer(xds.Options{Gateways: gatewaysOf(fleets)}); err != nil {
		return err
	}
	return sealed.With(watch.Rules{}, wiring.Rules{Fleets: fleets}).Check(nil)
}

func gatewaysOf(fleets []*fleet.Fleet) (gateways []xds.Gateway) {
	for _, each := range fleets {
		gateways = append(gateways, sealed.With(xds.Gateway{}, each))
	}
	return gateways
}

// servedFleets keeps the server's fleets in step with the configuration and with their files.
type servedFleets struct {
	logger   *zap.Logger
	server   *xds.Server
	problems *problem.Log[struct{}]

	mu       sync.Mutex
	settings settings
	memory   certfiles.Memory
	inUse    []certfiles.Files
	warned   bool
}

func (s *servedFleets) use(next settings) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settings = next
	return s.serve(s.read().Fleets)
}

func (s *servedFleets) read() certfiles.Reading {
	reading := s.memory.Read(s.settings.gateways, time.Now())
	s.problems.Set(struct{}{}, reading.Problems)
	return reading
}

func (s *servedFleets) serve(files []certfiles.Files) error {
	s.inUse = files
	complete := make([]*fleet.Fleet, len(files))
	for i, each := range s.settings.fleets {
		f := *each
		f.Certificates, f.UpstreamCA = files[i].Certificates, files[i].UpstreamCA
		complete[i] = &f
	}
	hasKeys := slices.ContainsFunc(files, func(f certfiles.Files) bool { return len(f.Certificates) > 0 })
	if hasKeys && s.settings.insecure && !s.warned {
		s.warned = true
		s.logger.Warn("xDS is not authenticated or not encrypted: under --insecure, whoever reaches its port or its traffic may read the gateways' private keys")
	}
	return s.server.SetGateways(gatewaysOf(complete))
}

// follow applies each change of a certificate or a CA until ctx ends.
func (s *servedFleets) follow(ctx context.Context) {
	filewatch.Follow(ctx, filewatch.PollInterval, func() filewatch.Scan { return s.refresh().Scan })
}

func (s *servedFleets) refresh() certfiles.Reading {
	s.mu.Lock()
	defer s.mu.Unlock()
	reading := s.read()
	if reflect.DeepEqual(reading.Fleets, s.inUse) {
		return reading
	}
	if err := s.serve(reading.Fleets); err != nil {
		s.logger.Error("certificates not reloaded", zap.Error(err))
	} else {
		s.logger.Info("certificates reloaded")
	}
	return reading
}
