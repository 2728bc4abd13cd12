package traefikimport

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/server"
	"github.com/muster/muster/cmd/muster/internal/traefikimport/static"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
)

// tagRules is how one provider reads its catalog's tags.
type tagRules struct {
	static.Tags
	prefix           string
	connectByDefault bool
}

// tagSource is a source with the rules of its provider.
type tagSource struct {
	name, provider string
	tagRules
}

// addProviders writes the sources, and how the fleet reads their tags and the file provider's files.
func (im *importer) addProviders() {
	var sources []tagSource
	p := im.Providers
	if p.ConsulCatalog != nil {
		im.addConsul(p.ConsulCatalog)
		sources = append(sources, tagSource{"consul", "providers.consulCatalog", tagRules{p.ConsulCatalog.Tags, p.ConsulCatalog.Prefix, p.ConsulCatalog.ConnectByDefault}})
	}
	if p.Nomad != nil {
		im.addNomad(p.Nomad)
		sources = append(sources, tagSource{"nomad", "providers.nomad", tagRules{Tags: p.Nomad.Tags, prefix: p.Nomad.Prefix}})
	}
	if p.Marathon != nil {
		im.addMarathon(p.Marathon)
		sources = append(sources, tagSource{"marathon", "providers.marathon", tagRules{Tags: p.Marathon.Tags}})
	}
	if p.Docker != nil && p.Docker.SwarmMode {
		im.report.add(Lost, "providers.docker.swarmMode", "Muster does not read Docker Swarm, so its services get no routes.")
	} else if p.Docker != nil {
		im.addDocker(p.Docker)
		sources = append(sources, tagSource{"docker", "providers.docker", tagRules{Tags: p.Docker.Tags}})
	}
	if len(sources) == 0 && im.dynamicPath() == "" {
		im.report.add(ToDo, "providers", "There is none that Muster can read. Give muster serve a catalog, as with --consul or --nomad.")
	}
	im.addTagRules(sources)
	im.addFileProvider()
}

// firstCatalog returns the name by which Traefik knows the first provider that reads tags.
func (im *importer) firstCatalog() string {
	switch p := im.Providers; {
	case p.ConsulCatalog != nil:
		return "consulcatalog"
	case p.Nomad != nil:
		return "nomad"
	case p.Marathon != nil:
		return "marathon"
	}
	return "docker"
}

// addTagRules writes the providers' rules once if they agree, and otherwise for each source.
func (im *importer) addTagRules(sources []tagSource) {
	for i, s := range sources {
		// Either may be what keeps a service from the public.
		if err := checkTagRules(fleet.TraefikOptions{Constraints: nonEmpty(s.Constraints)}); err != nil {
			sources[i].Constraints = ""
			im.closeAll(s.provider+".constraints", "Muster cannot read them: "+err.Error())
		}
		if err := checkTagRules(fleet.TraefikOptions{DefaultRule: s.DefaultRule}); err != nil {
			sources[i].DefaultRule = ""
			im.closeAll(s.provider+".defaultRule", "Muster cannot read it: "+err.Error())
		}
	}
	agree := !slices.ContainsFunc(sources, func(s tagSource) bool { return s.tagRules != sources[0].tagRules })
	if len(sources) > 0 && agree {
		im.fleet.literal("expose_by_default", strconv.FormatBool(sources[0].ExposedByDefault), "exposedByDefault, which Traefik has on unless told otherwise")
		sources[0].addTo(im.dialect())
	} else {
		for _, s := range sources {
			own := im.dialect().addNamed("sources", s.name, "")
			own.literal("expose_by_default", strconv.FormatBool(s.ExposedByDefault), "exposedByDefault")
			s.addTo(own)
		}
	}
	im.dialect().text("rule_syntax", im.Core.DefaultRuleSyntax, "core.defaultRuleSyntax")
}

// checkTagRules returns the error with which a server would refuse some settings of the dialect.
func checkTagRules(rules fleet.TraefikOptions) error {
	c := config.Default()
	c.ImplyFleet()
	c.Gateways[0].Dialects, c.Gateways[0].Traefik = []fleet.Dialect{fleet.Traefik}, rules
	return server.Check(c)
}

// dialect returns the fleet's section "traefik".
func (im *importer) dialect() section { return im.fleet.section("traefik", "") }

func (r tagRules) addTo(s section) {
	s.text("prefix", r.prefix, "prefix")
	s.text("default_rule", r.DefaultRule, "defaultRule")
	s.list("constraints", nonEmpty(r.Constraints), "constraints")
	s.flag("connect_by_default", r.connectByDefault, "connectByDefault")
}

func nonEmpty(values ...string) []string {
	return slices.DeleteFunc(values, func(value string) bool { return value == "" })
}

// dynamicPath returns the file provider's folder, or else its file, or "".
func (im *importer) dynamicPath() string {
	if im.Providers.File == nil {
		return ""
	}
	return cmp.Or(im.Providers.File.Directory, im.Providers.File.Filename)
}

var globEscaper = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)

// addFileProvider writes where the dynamic configuration is, and where the files are that it and tags may name.
func (im *importer) addFileProvider() {
	im.dialect().text("working_dir", im.written(im.workingDir), "Traefik's, where the relative paths of its dynamic configuration start")
	folders := []string{filepath.Dir(im.input)}
	if path := im.dynamicPath(); path != "" {
		im.dialect().text("file", im.path("providers.file", path), "providers.file; it is read as it is, and followed")
		if im.Providers.File.Directory == "" {
			path = filepath.Dir(path)
		} else if im.Providers.File.Filename != "" {
			im.report.add(Needless, "providers.file.filename", "Traefik does not use it either, as there is a directory.")
		}
		folders = lists.AppendNew(folders, startAt(im.workingDir, path))
	}
	var patterns []string
	for _, folder := range folders {
		literal := globEscaper.Replace(im.written(folder))
		patterns = append(patterns, filepath.Join(literal, "*"), filepath.Join(literal, "*", "*"))
	}
	im.fleet.list("users_files", patterns, "the files that a tag's usersfile may name")
}
