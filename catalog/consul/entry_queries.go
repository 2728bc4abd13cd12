package consul

import (
	"cmp"
	"context"
	"reflect"
	"slices"

	"github.com/hashicorp/consul/api"
)

// entryQueries has a blocking query for each kind of entry, as Consul has none for all.
type entryQueries struct {
	// general are always followed. gatewayParts are for the [gatewayPartKinds], and are followed once there has been an API
	// gateway. Until then they would only take connections, bring in private keys, and have Consul log each kind that it lacks.
	general, gatewayParts queryGroup
	byKind                [len(entryKinds)]blockingQuery[[]*wireConfigEntry]
	// lists are the last answers that were taken in, and untaken says that take has not returned them.
	lists   [len(entryKinds)][]*wireConfigEntry
	untaken bool

	hadGateway bool
	// checkedFor are the API gateways and their bindings as they were when the parts were last checked for hidden entries.
	checkedFor []*wireConfigEntry
}

func newEntryQueries(c *client, wake chan<- struct{}) *entryQueries {
	empty := queryGroup{client: c, wake: wake, stop: func() {}}
	e := &entryQueries{general: empty, gatewayParts: empty}
	for i, kind := range entryKinds {
		group := &e.general
		if slices.Contains(gatewayPartKinds, kind) {
			group = &e.gatewayParts
		}
		e.byKind[i].path, group.all = "config/"+kind, append(group.all, &e.byKind[i])
	}
	return e
}

// read reads each list anew, without blocking.
func (e *entryQueries) read(ctx context.Context) error {
	if err := e.general.read(ctx); err != nil {
		return err
	}
	e.takeAnswers()
	return e.readGatewayParts(ctx)
}

// readGatewayParts reads those lists, if there has been an API gateway. Their queries must not be open.
func (e *entryQueries) readGatewayParts(ctx context.Context) error {
	e.hadGateway = e.hadGateway || len(e.listOf(api.APIGateway)) > 0
	if !e.hadGateway {
		return nil
	}
	defer e.takeAnswers()
	return e.gatewayParts.read(ctx)
}

// start opens the queries.
func (e *entryQueries) start(ctx context.Context) {
	e.general.start(ctx)
	if e.hadGateway {
		e.gatewayParts.start(ctx)
	}
}

// restart reads everything anew, as another token sees it.
func (e *entryQueries) restart(ctx context.Context) {
	e.general.restart(ctx)
	if e.hadGateway {
		e.gatewayParts.restart(ctx)
	}
}

func (e *entryQueries) stop() {
	e.general.stop()
	e.gatewayParts.stop()
}

func (e *entryQueries) failure() error { return cmp.Or(e.general.failure(), e.gatewayParts.failure()) }

// catchUp takes in the new answers, and begins to follow the parts of API gateways once there is one.
func (e *entryQueries) catchUp(ctx context.Context) {
	e.takeAnswers()
	if !e.hadGateway && len(e.listOf(api.APIGateway)) > 0 {
		_ = e.readGatewayParts(ctx) // The query that has failed keeps its error, and tries again.
		e.gatewayParts.start(ctx)
	}
	if now := slices.Concat(e.listOf(api.APIGateway), e.listOf(kindBoundAPIGateway)); !reflect.DeepEqual(now, e.checkedFor) {
		e.checkedFor = now
		e.checkForHidden(ctx)
	}
}

// checkForHidden asks whether the empty lists that take mesh:read hide anything, since a query does not wake for an entry that the
// token may not read. It leaves the queries open: Consul counts one that is given up as a connection until its wait ends.
func (e *entryQueries) checkForHidden(ctx context.Context) {
	for i, kind := range entryKinds {
		// A kind that this Consul lacks has never had an index.
		if !slices.Contains(meshReadKinds, kind) || len(e.lists[i]) > 0 || e.byKind[i].seen.Load() == 0 {
			continue
		}
		_, meta, err := get[[]unused](ctx, e.general.client, e.byKind[i].path, 0)
		if err != nil {
			return // The queries report an outage.
		}
		if meta.ResultsFilteredByACLs {
			e.untaken, e.lists[i] = true, keepHidden(nil, kind)
		}
	}
}

func (e *entryQueries) listOf(kind string) []*wireConfigEntry {
	return e.lists[slices.Index(entryKinds[:], kind)]
}

// takeAnswers puts the new answers into the lists.
func (e *entryQueries) takeAnswers() {
	for i, kind := range entryKinds {
		answer := e.byKind[i].take()
		if answer == nil {
			continue
		}
		last := e.lists[i]
		e.untaken, e.lists[i] = true, withoutNulls(answer.body)
		if answer.filtered && slices.Contains(meshReadKinds, kind) {
			e.lists[i] = keepHidden(last, kind)
			continue
		}
		// This kind takes a right that Muster has no other use for.
		if answer.filtered && kind == api.ExportedServices {
			e.lists[i] = append(e.lists[i], &wireConfigEntry{Name: "default", hidden: true})
		}
		for _, entry := range e.lists[i] {
			entry.Kind = kind
		}
	}
}

// take returns all entries, or nil if no list has been taken in since the last call.
func (e *entryQueries) take() entries {
	if !e.untaken {
		return nil
	}
	all := entries{}
	for _, entry := range slices.Concat(e.lists[:]...) {
		all[keyOf(entry)] = entry
	}
	e.untaken = false
	return all
}
