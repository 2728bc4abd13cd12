package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/preview"
)

// snapshot is one complete read of a source, and a source that repeats it.
type snapshot struct {
	name string
	// origin is the source that was read, or nil if none was.
	origin  catalog.Source
	update  catalog.Update
	access  *mesh.Access
	traffic *mesh.Traffic
}

func (s snapshot) Name() string { return s.name }

func (s snapshot) Watch(_ context.Context, sink catalog.Sink) {
	if meshSink, ok := sink.(mesh.Sink); ok && s.access != nil {
		meshSink.UpdateAccess(s.access)
		meshSink.UpdateTraffic(s.traffic)
	}
	sink.Update(s.update)
}

// emptySnapshot stands in for a source that is not read. A Consul is taken to have Connect on.
func emptySnapshot(name string) snapshot {
	s := snapshot{name: name, update: catalog.Update{Complete: true}}
	if name == consulSource {
		s.access = &mesh.Access{Trust: mesh.Trust{Domain: "preview.consul"}, Known: true}
	}
	return s
}

func takeSnapshot(ctx context.Context, source catalog.Source) (snapshot, error) {
	reading, stop := context.WithCancel(ctx)
	defer stop()
	r := &recorder{snapshot: snapshot{name: source.Name(), origin: source}, stop: stop}
	source.Watch(reading, r)
	if !r.update.Complete {
		cause := cmp.Or(r.failure, ctx.Err(), errors.New("it stopped without a complete read"))
		return snapshot{}, fmt.Errorf("source %s: %w", source.Name(), cause)
	}
	return r.snapshot, nil
}

// recorder is a sink that stops its source at the first update or failure.
type recorder struct {
	snapshot
	failure error
	stop    context.CancelFunc
}

func (r *recorder) UpdateAccess(access *mesh.Access)    { r.access = access }
func (r *recorder) UpdateTraffic(traffic *mesh.Traffic) { r.traffic = traffic }

func (r *recorder) Update(update catalog.Update) {
	r.stop()
	if update.Complete {
		r.update = update
	}
}

func (r *recorder) Fail(err error) {
	r.stop()
	r.failure = err
}

// without returns the snapshot once the deploy's old registrations have gone.
func (s snapshot) without(changes []preview.Change) snapshot {
	for _, change := range changes {
		var kept []catalog.Service
		for _, service := range s.update.Services {
			if rest, stays := change.Withdraw(service); stays {
				kept = append(kept, rest)
			}
		}
		s.update.Services = kept
	}
	return s
}

// with returns the snapshot after the deploy. A service keeps its seniority, as it does in a server that
// runs meanwhile, and a new one is the youngest.
func (s snapshot) with(changes []preview.Change) snapshot {
	oldest, next := map[catalog.ServiceName]uint64{}, uint64(1)
	for _, service := range s.update.Services {
		for _, instance := range service.Instances {
			oldest[service.Name] = min(cmp.Or(oldest[service.Name], instance.Sequence), instance.Sequence)
			next = max(next, instance.Sequence+1)
		}
	}
	services := slices.Clone(s.without(changes).update.Services)
	for _, change := range changes {
		for _, added := range change.Services {
			if oldest[added.Name] == 0 {
				oldest[added.Name], next = next, next+1
			}
			added.Instances = slices.Clone(added.Instances)
			for i := range added.Instances {
				added.Instances[i].Sequence = oldest[added.Name]
			}
			if i := slices.IndexFunc(services, func(service catalog.Service) bool { return service.Name == added.Name }); i >= 0 {
				rest := &services[i]
				rest.Instances, rest.Proxies = slices.Concat(rest.Instances, added.Instances), slices.Concat(rest.Proxies, added.Proxies)
				rest.Problems = slices.Concat(rest.Problems, added.Problems)
			} else {
				services = append(services, added)
			}
		}
	}
	s.update.Services = services
	return s
}
