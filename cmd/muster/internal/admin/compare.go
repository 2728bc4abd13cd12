package admin

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
)

const (
	digestsPath = "/api/v1/digests"
	// disagreement is the source of the problems that no single replica can see.
	disagreement = "replicas"
	// settleTime lets a change that is on its way reach every replica.
	settleTime = time.Second
)

// Digest stands for what a server has concluded of one service.
type Digest struct {
	Service string `json:"service"`
	Source  string `json:"source"`
	Digest  string `json:"digest"`
}

// Digests asks for those of all services.
func (c *Client) Digests(ctx context.Context) ([]Digest, error) {
	return get[[]Digest](ctx, c, digestsPath, nil)
}

// opinions has what each replica says of some things, by the name of the thing.
type opinions struct {
	replicas []string
	said     map[string]map[string]string
}

func (o *opinions) add(thing, replica, opinion string) {
	if o.said == nil {
		o.said = map[string]map[string]string{}
	}
	if o.said[thing] == nil {
		o.said[thing] = map[string]string{}
	}
	o.said[thing][replica] = opinion
}

// disputes has who says what, for each thing on which they differ.
func (o *opinions) disputes() map[string]string {
	disputes := map[string]string{}
	for thing, said := range o.said {
		camps := map[string][]string{}
		for _, replica := range o.replicas {
			opinion := cmp.Or(said[replica], "absent")
			camps[opinion] = append(camps[opinion], replica)
		}
		if len(camps) == 1 {
			continue
		}
		var parts []string
		for _, opinion := range slices.Sorted(maps.Keys(camps)) {
			parts = append(parts, opinion+" on "+strings.Join(camps[opinion], ", "))
		}
		disputes[thing] = strings.Join(parts, "; ")
	}
	return disputes
}

func problemsOf(kind string, disputes map[string]string, fix string) (problems []catalog.Problem) {
	for _, thing := range slices.Sorted(maps.Keys(disputes)) {
		problems = append(problems, catalog.Problem{Subject: kind + " " + thing, Source: disagreement, Cause: "the replicas disagree: " + disputes[thing], Fix: fix})
	}
	return problems
}

func compareSources(statuses []Answer[Status]) []catalog.Problem {
	var health opinions
	for _, answer := range statuses {
		health.replicas = append(health.replicas, answer.Address.String())
		for _, source := range answer.Value.Sources {
			health.add(source.Name, answer.Address.String(), SourceState(source))
		}
	}
	return problemsOf("source", health.disputes(), "give each replica the same sources, and the same access to them")
}

// SourceState says in a word whether a source can be read: failing, loading or ok.
func SourceState(source watch.SourceStatus) string {
	switch {
	case source.Error != "":
		return "failing"
	case !source.Ready:
		return "loading"
	}
	return "ok"
}

// compareCatalogs names the services that differ at two looks.
func compareCatalogs(ctx context.Context, ask func() []Answer[[]Digest]) []catalog.Problem {
	disputes, unknown := compareDigests(ask())
	if earlier := disputes; len(earlier) > 0 {
		select {
		case <-time.After(settleTime):
		case <-ctx.Done():
		}
		disputes, unknown = compareDigests(ask())
		maps.DeleteFunc(disputes, func(service, _ string) bool { return earlier[service] == "" })
	}
	return append(unknown, problemsOf("service", disputes, "compare muster endpoints for it on each; look for a source that lags, or another configuration or version of Muster")...)
}

func compareDigests(answers []Answer[[]Digest]) (disputes map[string]string, unknown []catalog.Problem) {
	var content opinions
	for _, answer := range answers {
		replica := answer.Address.String()
		if answer.Err != nil {
			unknown = append(unknown, catalog.Problem{
				Subject: "replica " + replica, Source: disagreement, Cause: "its catalog cannot be compared: " + answer.Err.Error(), Fix: "ask again once it is ready",
				Severity: catalog.SeverityWarning,
			})
			continue
		}
		content.replicas = append(content.replicas, replica)
		for _, each := range answer.Value {
			content.add(each.Service, replica, each.Digest+" from "+each.Source)
		}
	}
	return content.disputes(), unknown
}
