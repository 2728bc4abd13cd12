// Package fabio reads Fabio's urlprefix- tags.
package fabio

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

const dialectName = "fabio"

// The limits on one instance's tags.
const (
	maxSources      = 256
	maxSourceLength = 1024
	// maxOptionsLength has room for an address list of the greatest length.
	maxOptionsLength = 32 << 10
)

type parser struct{ prefix string }

// New returns the parser for a fleet.
func New(f *fleet.Fleet) (dialect.Parser, error) {
	prefix := cmp.Or(f.Tags.Fabio.Prefix, "urlprefix-")
	if strings.ContainsFunc(prefix, unicode.IsSpace) {
		return nil, fmt.Errorf("prefix %q has a space in it", prefix)
	}
	return &parser{prefix: prefix}, nil
}

func (p *parser) Read(subject dialect.Subject) (reading dialect.Reading) {
	tags := map[string]*tag{}
	var lostGuard *tag
	for _, text := range subject.Tags {
		text = strings.TrimSpace(text)
		if !strings.HasPrefix(text, p.prefix) {
			continue
		}
		if subject.App != nil {
			// A label with no value.
			text = strings.TrimSuffix(text, "=")
		}
		t := &tag{text: text, reading: &reading}
		if err := t.parse(p.prefix, subject.Datacenter); err != nil {
			t.report(err, "correct the tag; until then it makes no route")
			if t.options.guarded() {
				lostGuard = t
			}
			continue
		}
		name := t.source.String()
		tags[name] = t.over(tags[name])
		if len(tags) > maxSources {
			reading.Mistakes = nil
			t.report(fmt.Errorf("the instance has more than %d sources, so it gets no route", maxSources), "use fewer, with globs or shorter paths")
			return reading
		}
	}
	for _, name := range slices.Sorted(maps.Keys(tags)) {
		if t := tags[name]; t.source.tcp {
			t.addTCPRoute()
		} else {
			t.addRoute()
		}
	}
	if lostGuard != nil {
		reading.LoseGuard(lostGuard.shown())
	}
	return reading
}

// tag is one urlprefix- tag: a source, which is what it matches, and its options.
type tag struct {
	text    string
	source  source
	options options
	reading *dialect.Reading
}

func (t *tag) parse(prefix, datacenter string) (err error) {
	text, rest, _ := strings.Cut(strings.TrimSpace(t.text[len(prefix):]), " ")
	t.options = t.parseOptions(rest)
	if len(text) > maxSourceLength {
		return fmt.Errorf("the source is longer than %d bytes", maxSourceLength)
	}
	t.source, err = parseSource(text, datacenter, t.options.protocol == "tcp")
	return err
}

// over picks one of two tags with the same source: the later, unless only the earlier is guarded.
func (t *tag) over(earlier *tag) *tag {
	if earlier == nil || earlier.text == t.text {
		return t
	}
	winner, loser := t, earlier
	if earlier.options.guarded() && !t.options.guarded() {
		winner, loser = earlier, t
	}
	loser.report(errors.New("another tag of the instance has the same source, so this one is ignored"), "keep one tag for each source")
	return winner
}

func (t *tag) report(cause error, fix string) { t.reading.Report(t.shown(), cause, fix) }

func (t *tag) warn(cause error, fix string) { t.reading.Warn(t.shown(), cause, fix) }

// shown is the tag without a password that a redirect's URL may hold.
func (t *tag) shown() string { return userInfo.ReplaceAllString(t.text, "//") }

func (t *tag) name() routing.Name { return routing.Name{Dialect: dialectName, Name: t.source.String()} }

func (t *tag) placement() routing.Placement {
	return routing.Placement{Name: t.name().String(), Tags: fmt.Sprintf("%.200s", t.shown()), Priority: t.source.priority()}
}
