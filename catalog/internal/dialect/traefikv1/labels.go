package traefikv1

import (
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/catalog/internal/dialect"
)

// label is one tag of this dialect.
type label struct {
	// key is as it was written, and name is what is left without the prefix and the scope.
	key, name, value string
	scope
}

// scope is the route that a label is for. The zero value is that of the plain labels.
type scope struct {
	// segment is from traefik.SEGMENT.port and the like, and further from Consul's traefik.frontends.NAME.*.
	segment, further string
}

var (
	segmentLabel = regexp.MustCompile(`^(.+?)\.(port|portIndex|portName|weight|protocol|backend|frontend\..+)$`)
	furtherLabel = regexp.MustCompile(`^frontends\.([^.]+)\.(.+)$`)
	// LaterWords are the first words of the keys of Traefik 2 and 3. In Traefik 1, each may be the name of a segment.
	LaterWords = []string{"http", "tcp", "udp", "tls", "consulcatalog", "nomad", "marathon", "docker"}
)

// readLabels returns the labels of Traefik 1 in the order of the tags, and whether there are tags of a later version.
func readLabels(subject dialect.Subject, prefix string) (all []label, hasLater bool) {
	for _, tag := range subject.Tags {
		key, value, _ := strings.Cut(tag, "=")
		key = strings.TrimSpace(key)
		name, found := strings.CutPrefix(key, prefix+".")
		if !found {
			continue
		}
		l := label{key: key, name: name, value: strings.TrimSpace(value)}
		word, _, _ := strings.Cut(strings.ToLower(name), ".")
		if parts := furtherLabel.FindStringSubmatch(name); parts != nil {
			l.further, l.name = parts[1], "frontend."+parts[2]
		} else if parts := segmentLabel.FindStringSubmatch(name); parts != nil && word != "frontend" && word != "backend" {
			l.segment, l.name = parts[1], parts[2]
		}
		if slices.Contains(LaterWords, word) && !strings.EqualFold(l.segment, word) {
			hasLater = true
			continue
		}
		// Until 1.6, the Consul provider ignored case.
		if proper, found := namesByLowerCase[strings.ToLower(l.name)]; found && subject.App == nil {
			l.name = proper
		}
		all = append(all, l)
	}
	return all, hasLater
}

func (l label) onlyOfV1() bool {
	word, _, _ := strings.Cut(l.name, ".")
	return word == "frontend" || word == "backend" || l.name != labelEnable && l.isKnown()
}

func (l label) isKnown() bool {
	return namesByLowerCase[strings.ToLower(l.name)] == l.name && l.name != "" ||
		rateLabel.MatchString(l.name) || strings.HasPrefix(l.name, labelClientCertOptions)
}

// marathonLB is one of marathon-lb's labels, if the fleet heeds those.
func (s *service) marathonLB(key string) label {
	for _, tag := range slices.Backward(s.Tags) {
		if value, found := strings.CutPrefix(tag, key+"="); found && s.tags.Traefik.MarathonLBCompatibility {
			return label{key: key, value: strings.TrimSpace(value)}
		}
	}
	return label{}
}
