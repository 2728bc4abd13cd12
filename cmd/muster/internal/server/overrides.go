package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/overrides"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/override"
	"github.com/muster/muster/internal/wakeup"
	"github.com/muster/muster/xds"
)

// applyWait is how long a command waits for its override to reach the xDS server.
const applyWait = 10 * time.Second

// openOverrides puts the overrides that are in force into the rules, before the first change is made of those.
func (s *Server) openOverrides(ctx context.Context) (*overrides.Keeper, error) {
	options := overrides.Options{StateDir: s.running.Outages().StateDir, Logger: s.logger, Changed: s.rules.useOverrides}
	s.rules.stateDir = options.StateDir
	if s.running.Store != "" {
		var err error
		if options.Store, err = s.running.OpenStore(); err != nil {
			return nil, err
		}
	}
	keeper := overrides.Open(ctx, options)
	s.overrides.Store(keeper)
	s.rules.dropEndedFreeze()
	return keeper, nil
}

func (s *Server) overrideProblems() []catalog.Problem {
	if keeper := s.overrides.Load(); keeper != nil {
		return keeper.Problems()
	}
	return nil
}

// steer carries out a request for an override, and returns once proxies are being sent the result.
func (s *Server) steer(ctx context.Context, request admin.OverrideRequest) (result admin.OverrideResult) {
	keeper := s.overrides.Load()
	keeper.Refresh(ctx)
	// One at a time, so that two drains cannot each count on the other's instance.
	s.steering.Lock()
	defer s.steering.Unlock()
	records, err := s.recordsFor(request, keeper.Active(), &result)
	if err != nil {
		return admin.OverrideResult{Refusal: err.Error()}
	}
	for _, r := range records {
		result.Overrides = append(result.Overrides, r.Override)
	}
	if request.DryRun || len(records) == 0 {
		return result
	}
	s.logger.Info("override asked for", zap.String("kind", string(request.Kind)), zap.String("of", request.Subject()),
		zap.Bool("undo", request.Undo), zap.String("reason", request.Reason), zap.String("caller", request.Caller))
	durability, err := keeper.Put(context.WithoutCancel(ctx), records...)
	if err != nil {
		return admin.OverrideResult{Refusal: err.Error()}
	}
	result.Shared = durability.Shared
	if durability.ShareErr != nil {
		result.ShareError = durability.ShareErr.Error()
	}
	switch {
	case durability.SaveErr == nil:
	case !durability.Shared:
		result.Notes = append(result.Notes, "a restart would forget this: "+durability.SaveErr.Error())
	case request.Kind == override.Freeze && !request.Undo:
		result.Notes = append(result.Notes, "a restart would hold the routes that it then finds: "+durability.SaveErr.Error())
	}
	if !s.awaitOverrides(ctx, keeper) {
		result.Notes = append(result.Notes, "it takes effect once the server has read its sources")
	} else if count := s.proxiesKeepingTheirOwn(); count > 0 {
		result.Notes = append(result.Notes, fmt.Sprintf("it may not reach the %d proxies that are waiting in muster status, "+
			"until their source answers or muster release is run", count))
	}
	return result
}

// proxiesKeepingTheirOwn counts the proxies that may keep the endpoints and routes which they came with, as a source is out.
func (s *Server) proxiesKeepingTheirOwn() int {
	if !slices.ContainsFunc(s.watcher.Sources(), func(source watch.SourceStatus) bool { return source.Error != "" || !source.Ready }) {
		return 0
	}
	return len(lists.Filter(s.xds.Proxies(), func(p xds.ProxyStatus) bool { return p.State == "waiting" }))
}

// recordsFor returns what a request adds to the log, and describes it in the result.
func (s *Server) recordsFor(request admin.OverrideRequest, active []override.Override, result *admin.OverrideResult) (records []override.Record, _ error) {
	if request.Undo {
		for _, o := range active {
			if o.Kind == request.Kind && o.Instance == request.Instance && o.Node == cmp.Or(request.Node, o.Node) {
				records = append(records, override.Record{Override: o, Undone: true})
			}
		}
		result.Notes = stillDrained(request.Target, records, active)
		return records, nil
	}
	now := time.Now().UTC()
	next := override.Override{Target: request.Target, Reason: request.Reason, Since: now, Force: request.Force}
	if request.Kind == override.Freeze {
		next.ID = cmp.Or(request.ID, rand.Text())
	} else if wakeup.IsClosed(s.xds.Ready()) {
		plan, err := overrides.PlanDrain(s.catalog.Services(), s.failsAtProxies(), request.Target, request.Force)
		if err != nil {
			return nil, err
		}
		next.Target, result.Instances = plan.Target, plan.Instances
	}
	if request.For != 0 {
		next.Until = now.Add(request.For)
	}
	if i := slices.IndexFunc(active, func(o override.Override) bool { return o.Target == next.Target }); i >= 0 {
		next.ID, next.Since, next.Reason = active[i].ID, active[i].Since, cmp.Or(next.Reason, active[i].Reason)
	}
	return []override.Record{{Override: next}}, nil
}

// failsAtProxies returns a test of whether this server's proxies report an instance as failing.
func (s *Server) failsAtProxies() func(*merged.Service, merged.Endpoint) bool {
	reports := s.Reports()
	return func(service *merged.Service, e merged.Endpoint) bool {
		_, verdict := reports.Endpoint(service, e)
		return verdict.State == explain.StateFailing
	}
}

// stillDrained tells of the drains that keep instances out all the same, once those of a target are undone.
func stillDrained(target override.Target, undone []override.Record, active []override.Override) (notes []string) {
	for _, o := range active {
		ended := slices.ContainsFunc(undone, func(r override.Record) bool { return r.Target == o.Target })
		sameNode := len(undone) == 0 || slices.ContainsFunc(undone, func(r override.Record) bool { return r.Node == o.Node })
		if target.Kind == override.Drain && o.Kind == override.Drain && !ended && sameNode && (o.Instance == "" || target.Instance == "" && o.Node == target.Node) {
			notes = append(notes, o.Subject()+" is still drained")
		}
	}
	return notes
}

// awaitOverrides reports whether the xDS server has come to have the keeper's overrides.
func (s *Server) awaitOverrides(ctx context.Context, keeper *overrides.Keeper) bool {
	ctx, cancel := context.WithTimeout(ctx, applyWait)
	defer cancel()
	for wakeup.IsClosed(s.xds.Ready()) && ctx.Err() == nil {
		if applied := s.appliedOverrides.Load(); slices.Equal(*cmp.Or(applied, new([]override.Override)), keeper.Active()) {
			return true
		}
		wakeup.Sleep(ctx, 5*time.Millisecond)
	}
	return false
}
