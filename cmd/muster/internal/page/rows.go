package page

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/page/journal"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/traffic"
)

// when returns a word if a condition holds, and otherwise "".
func when(holds bool, word string) string {
	if holds {
		return word
	}
	return ""
}

// service is a merged service, with the counts that its row shows.
type service struct {
	*merged.Service
	Name                               string
	Serving, Routes, Callers, Problems int
	Upstreams                          []string
	reported
	// problemTone is that of its worst problem.
	problemTone tone
	// rating is its state, which is set once all else is known.
	rating state

	instances []*instance
	tags      []string
	searched  keptWords
}

// Size is the number of its instances.
func (s *service) Size() int { return len(s.instances) }

func (s *service) State() state { return s.rating }

// rate returns the state of the service. Having no instance serving is bad only if something would dial it, or an instance is failing.
func (s *service) rate() state {
	has := func(test func(*instance) bool) bool { return slices.ContainsFunc(s.instances, test) }
	switch seen := s.state(); {
	case s.Serving == 0 && s.Problems == 0 && has((*instance).IsLeftToGateways):
		return seen
	case s.Serving == 0 && (s.Routes+s.Callers > 0 || has(func(i *instance) bool { return i.Health == catalog.Critical })):
		return state{Tone: bad, Label: "nothing serving"}
	case s.Serving > 0 && !has(func(i *instance) bool { return i.Serving() && i.verdict.State != explain.StateFailing }):
		return reportedState(explain.StateFailing)
	case seen.Tone.troubled():
		return seen
	case has(func(i *instance) bool { return i.Serving() && i.State().Tone.troubled() }):
		return reportedState(explain.StateDegraded)
	case s.Problems > 0:
		return state{Tone: s.problemTone, Label: plural(s.Problems, "problem")}
	case s.Serving == 0:
		return state{Tone: idle, Label: "not in use"}
	case has(func(i *instance) bool { return i.State().Tone.troubled() }):
		return state{Tone: warn, Label: "partly serving"}
	default:
		return seen
	}
}

// Traits are the few words that say what kind of service it is.
func (s *service) Traits() []string {
	traits := []string{string(s.Protocol), when(s.Meshed, "mesh"), kindName(string(s.Gateway))}
	return slices.DeleteFunc(traits, func(trait string) bool { return trait == "" })
}

// kindName returns a kind of proxy as people say it: "mesh gateway" for "mesh-gateway".
func kindName(kind string) string {
	return strings.Replace(strings.ReplaceAll(kind, "-", " "), "api ", "API ", 1)
}

func (s *service) words() []string { return s.searched.get(s.listWords) }

func (s *service) listWords() []string {
	return slices.Concat([]string{s.Name, s.State().Label, s.Source}, s.Traits(), s.Tags())
}

// instance is an instance of a service.
type instance struct {
	*merged.Endpoint
	Service string
	Load    *load
	verdict explain.Verdict
	// sharedTags are its service's. They and ownTags are as registered, and may hold secrets.
	sharedTags, ownTags []string
	searched            keptWords
}

func instancesOf(service string, endpoints []merged.Endpoint) []*instance {
	instances := make([]*instance, len(endpoints))
	for i := range endpoints {
		instances[i] = &instance{Endpoint: &endpoints[i], Service: service}
	}
	return instances
}

func (i *instance) State() state {
	switch {
	case i.Own:
		return state{Tone: idle, Label: "this server"}
	case i.IsLeftToGateways():
		return state{Tone: idle, Label: "only through gateways"}
	case i.Drain != nil && !i.Serving():
		return state{Tone: warn, Label: "drained"}
	case !i.Serving() && i.Health == catalog.Critical:
		return state{bad, "no traffic", string(i.CheckOutput)}
	case !i.Serving():
		return state{warn, "no traffic", string(i.CheckOutput)}
	}
	return servingState(&i.verdict, i.Standby)
}

// servingState returns the state of an instance that is offered to proxies, by their verdict on it. That may be nil.
func servingState(verdict *explain.Verdict, standby bool) state {
	verdict = cmp.Or(verdict, &explain.Verdict{})
	s := reportedState(verdict.State)
	if s.Tone.troubled() {
		s.Detail = verdict.Reason
	} else if standby {
		s.Label = "standby"
	}
	return s
}

// explainedState returns the state of an instance in an answer of explain.
func explainedState(i explain.Instance) state {
	if !i.Serving {
		return state{Tone: bad, Label: "no traffic"}
	}
	return servingState(i.Envoy, i.Standby)
}

// Explanation says how its catalog rates it, and why it gets traffic at its address or none.
func (i *instance) Explanation() string { return string(i.Health) + " · " + i.Why(time.Now()) }

// Places are the addresses of its sidecar and of Envoy's check, each with its purpose.
func (i *instance) Places() (places []string) {
	if i.SidecarAddress.Port != 0 {
		places = append(places, "sidecar "+i.SidecarAddress.String())
	}
	if i.Check.Port != 0 {
		places = append(places, "checked at "+i.Check.String())
	}
	return places
}

func (i *instance) words() []string { return i.searched.get(i.listWords) }

func (i *instance) listWords() []string {
	s := i.State()
	words := []string{i.ID, s.Label, s.Detail, i.Service, i.Node, i.Source, i.Address.String(), i.Explanation(), when(i.Canary, "canary")}
	return slices.Concat(words, i.Places(), i.Tags())
}

// proxy is a connected proxy.
type proxy struct {
	admin.Proxy
	reports traffic.Proxy
}

// Reports says how much the proxy tells of its traffic.
func (p proxy) Reports() state {
	switch {
	case p.reports.Reporting && p.reports.Level == traffic.Full:
		return state{Tone: good, Label: "reports"}
	case p.reports.Reporting:
		return state{good, "reports counts", "no latency or verdicts"}
	case p.reports.Level == traffic.Basic || p.reports.Level == traffic.Full:
		return state{idle, "unknown", "no report has come here"}
	}
	return state{idle, "unknown", "it does not report"}
}

func (p proxy) State() state {
	s := state{good, p.Proxy.State + when(p.NeedsRestart, ", needs restart"), p.Reason}
	if p.Proxy.State == "rejected" {
		s.Tone = bad
	} else if p.Proxy.State != "synced" || p.NeedsRestart {
		s.Tone = warn
	}
	return s
}

// Role is its kind, such as "mesh gateway", and its credential.
func (p proxy) Role() string {
	return kindName(p.Kind) + when(p.Credential != "", ", by "+p.Credential)
}

// RestartLines say what a restart would change, and then how to do it.
func (p proxy) RestartLines() (lines []string) {
	if p.Restart == nil {
		return nil
	}
	for _, c := range p.Restart.Changes {
		lines = append(lines, c.Setting+": "+cmp.Or(c.Old, "(unset)")+" → "+cmp.Or(c.New, "(unset)"))
	}
	return append(lines, p.Restart.How)
}

func (p proxy) words() []string {
	words := []string{p.ID, p.State().Label, p.Reason, p.Kind, p.Role(), p.Node, p.Service, p.Gateway, p.Address, p.ClientVersion, p.Protocol}
	return slices.Concat(words, p.RestartLines(), []string{p.Reports().Label, p.Reports().Detail})
}

// problem is a problem and the service that it is about.
type problem struct {
	catalog.Problem
	// Service is the one that it is about, if any, and Place is then the rest of its subject.
	Service, Place string
}

func (p problem) State() state {
	return state{Tone: severityTone(p.Severity), Label: p.Severity.String()}
}

func (p problem) words() []string {
	return []string{cmp.Or(p.Service, p.Subject), p.Subject, p.Place, p.Source, p.Cause, "Fix: " + p.Fix, p.Severity.String()}
}

// change is an entry of the journal.
type change struct{ journal.Entry }

func (change) State() state { return state{Tone: idle} }

// Subject is what changed.
func (c change) Subject() string { return cmp.Or(c.Service, c.Source, "Muster") }

func (c change) words() []string { return append([]string{c.Subject(), c.Source}, c.Lines...) }
