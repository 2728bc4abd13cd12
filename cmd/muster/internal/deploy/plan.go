package deploy

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	_ "github.com/muster/muster/catalog/consul"   // It sets preview.Consul.
	_ "github.com/muster/muster/catalog/marathon" // It sets preview.Marathon.
	"github.com/muster/muster/catalog/nomad"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/deploy/jobvars"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/preview"
	"github.com/muster/muster/internal/problem"
)

const (
	consulSource     = "consul"
	nomadSource      = "nomad"
	marathonSource   = "marathon"
	marathonKVSource = "marathon-kv"
)

// plan collects what the files would change, by the name of the source.
type plan struct {
	config          *config.Config
	variables       *jobvars.Set
	live            []snapshot
	changes         map[string][]preview.Change
	problems, notes []catalog.Problem
}

// find returns the snapshot of a source, or the zero value if the server does not have that source.
func (p *plan) find(source string) snapshot {
	return lists.Find(p.live, func(s snapshot) bool { return s.name == source })
}

func (p *plan) reads(source string) bool { return p.find(source).name != "" }

// addFile adds what one file would register. A file that cannot be read becomes a problem.
func (p *plan) addFile(ctx context.Context, path string) {
	f, err := readFile(path)
	switch {
	case err != nil:
	case f.format == nomadJob:
		err = p.addJob(ctx, f)
	case f.format == consulDefinition:
		err = p.addDefinition(ctx, f)
	default:
		err = p.addApps(f)
	}
	if err != nil {
		const fix = "correct it; nothing else in it was checked"
		p.problems = append(p.problems, catalog.Problem{Subject: f.name, Source: "deploy", Cause: err.Error(), Fix: fix})
	}
}

func (p *plan) addJob(ctx context.Context, f file) (err error) {
	var definitions string
	if !f.isJSON {
		if definitions, err = p.variables.For(f.text); err != nil {
			return err
		}
	}
	if !f.isJSON && readsLocalFiles(f.text) {
		parsed, err := parseLocally(ctx, f.text, definitions)
		if err != nil {
			return err
		}
		f.text, f.isJSON = string(parsed), true
	}
	server := p.find(nomadSource).origin
	// A server that reads only Consul may still have jobs to check.
	if server == nil && os.Getenv("NOMAD_ADDR") != "" && (!f.isJSON || p.find(consulSource).origin != nil) {
		server, err = nomad.New(p.config.Nomad.Options)
		if err != nil {
			return err
		}
	}
	job, err := preview.Nomad(ctx, server, f.text, definitions)
	if err != nil {
		return err
	}
	inConsul, err := p.previewInConsul(ctx, job.Consul)
	if err != nil {
		return err
	}
	inConsul.Withdraw = preview.Withdrawing(func(name catalog.ServiceName, live catalog.Instance) bool {
		if job.Allocations != nil {
			return job.Allocations[live.Allocation]
		}
		// Consul does not know which job an allocation is of.
		return live.Allocation != "" && slices.ContainsFunc(inConsul.Services, func(s catalog.Service) bool { return s.Name == name })
	})
	p.add(f, nomadSource, job.Native, `remove provider = "nomad", or pass --nomad ADDR`)
	p.add(f, consulSource, inConsul, `set provider = "nomad", or pass --consul ADDR`)
	return nil
}

func (p *plan) addDefinition(ctx context.Context, f file) error {
	registrations, err := registrationsIn(f)
	if err != nil {
		return err
	}
	change, err := p.previewInConsul(ctx, registrations)
	if err == nil {
		p.add(f, consulSource, change, "pass --consul ADDR")
	}
	return err
}

func (p *plan) previewInConsul(ctx context.Context, registrations []preview.Registration) (preview.Change, error) {
	change, err := preview.Consul(ctx, p.find(consulSource).origin, registrations)
	// A server that does not read Consul leaves all of these to it.
	if p.reads(consulSource) {
		change.Problems = append(change.Problems, unservedInConsul(registrations)...)
	}
	return change, err
}

// unservedInConsul reports the registrations that Consul would take, and Muster would not serve.
func unservedInConsul(registrations []preview.Registration) (problems []catalog.Problem) {
	for _, r := range registrations {
		subject := catalog.Subject{Kind: catalog.SubjectService, Name: r.Name, Origin: r.Origin}
		if r.Kind != "" && r.Kind != string(api.ServiceKindConnectProxy) && !catalog.GatewayKind(r.Kind).IsKnown() {
			problems = append(problems, problem.Warning(subject, "",
				fmt.Sprintf("it would be registered as kind %s, and Muster serves no such proxy", r.Kind),
				"leave its proxies with Consul"))
		}
		namespace, partition := cmp.Or(r.Namespace, "default"), cmp.Or(r.Partition, "default")
		if namespace != "default" || partition != "default" {
			problems = append(problems, problem.Error(subject, "",
				fmt.Sprintf("it would be in namespace %q of partition %q, and Muster serves only Consul's default ones", namespace, partition),
				"register it in the default namespace and partition, or leave its proxies with Consul"))
		}
	}
	return problems
}

func (p *plan) addApps(f file) error {
	source := marathonSource
	if p.find(source).origin == nil && p.find(marathonKVSource).origin != nil {
		source = marathonKVSource
	}
	live := p.find(source).with(p.changes[source])
	change, err := preview.Marathon([]byte(f.text), live.update.Services, p.config.ForceHost())
	if err == nil {
		p.add(f, source, change, "pass --marathon URL")
	}
	return err
}

// add enters a change of one source. If the server does not read that source, it reports the services
// instead, with the given fix.
func (p *plan) add(f file, source string, change preview.Change, fix string) {
	inSource := func(problems []catalog.Problem) []catalog.Problem {
		for i := range problems {
			problems[i].Source = cmp.Or(problems[i].Source, source)
		}
		return problems
	}
	p.problems, p.notes = append(p.problems, inSource(change.Problems)...), append(p.notes, inSource(change.Warnings)...)
	if p.reads(source) {
		p.changes[source] = append(p.changes[source], change)
		return
	}
	for _, service := range change.Services {
		unseen := problem.Error(problem.Registration(service.Name, "", f.name), source,
			"it would be in "+source+", which is not a source",
			fix+"; until then Muster does not see it")
		list := &p.notes
		if asksForProxies(service) {
			list = &p.problems
		}
		if !slices.Contains(*list, unseen) {
			*list = append(*list, unseen)
		}
	}
}

// asksForProxies reports whether a service has tags for a proxy. A job's other services, such as one that
// is only there to be scraped, need not be in a source.
func asksForProxies(service catalog.Service) bool {
	tags := service.Tags
	for _, instance := range service.Instances {
		tags = slices.Concat(tags, instance.Tags)
	}
	return slices.ContainsFunc(tags, proxyTag.MatchString)
}

var proxyTag = regexp.MustCompile(`(?i)^(muster\.|traefik\.|urlprefix-|haproxy_)`)
