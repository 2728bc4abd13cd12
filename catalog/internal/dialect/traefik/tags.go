package traefik

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/catalog/internal/dialect/traefikv1"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/text/suggest"
	"github.com/muster/muster/internal/yamlfile"
)

// The limits on one instance's tags.
const (
	maxTags = 2048
	// maxWords is more than any key of Traefik's has.
	maxWords = 12
)

// option is a node in the tree of an instance's tags: one word of a key, with all the tags below it. It records what
// has been read, so that the tags which are left over can be reported.
type option struct {
	name, key, value string
	// given says that a tag has this key or one below it, and hasValue that one has just this key.
	given, hasValue bool
	read, failed    bool
	byName          map[string]*option
	asked           []string
	// suspectKey is set on the root, to a tag that belongs to no option and may be meant as an access rule.
	suspectKey string
	// file is nil for a tag. visited says that the option has been asked for, and malformed why Traefik would refuse it.
	file      *fileEntry
	visited   bool
	malformed error
	out       *dialect.Reading
}

// readTags arranges the tags that have the prefix into a tree. Of two with one key, the later counts.
func readTags(tags []string, prefix string, out *dialect.Reading) (*option, error) {
	root, count := &option{key: prefix, out: out}, 0
	for _, tag := range tags {
		key, value, hasValue := strings.Cut(tag, "=")
		key, isOurs := strings.CutPrefix(strings.TrimSpace(key), prefix+".")
		if !isOurs {
			continue
		}
		count++
		if count > maxTags {
			return root, fmt.Errorf("there are more than %d such tags", maxTags)
		}
		if !hasValue {
			root.reportUnread(prefix+"."+key, "it has no value", "write it as KEY=VALUE")
			continue
		}
		at := root
		for _, word := range strings.SplitN(key, ".", maxWords) {
			at = at.child(word)
			at.given = true
		}
		at.value, at.hasValue = strings.TrimSpace(value), true
	}
	return root, nil
}

// optsOut fits a mistyped way to say enable=false.
var optsOut = regexp.MustCompile(`(?i)\.(enable.|disable)`)

// reportUnread reports a tag that Traefik does not read either. It is called on the root.
func (o *option) reportUnread(key, cause, fix string) {
	if dialect.ResemblesAccessRule(strings.TrimPrefix(withoutValue(key), o.key)) || optsOut.MatchString(key) {
		o.suspectKey = withoutValue(key)
		o.out.Report(o.suspectKey, errors.New(cause+", and it may be an access rule, so the routers are refused"), fix)
		return
	}
	o.out.Warn(withoutValue(key), errors.New(cause+", so it is ignored"), fix)
}

// withoutValue cuts a key where a mistyped tag's value, which may be a secret, could begin.
func withoutValue(key string) string {
	if end := strings.IndexAny(key, ": "); end >= 0 {
		return key[:end]
	}
	return key
}

func (o *option) child(name string) *option {
	lower := strings.ToLower(name)
	if o.byName == nil {
		o.byName = map[string]*option{}
	}
	if o.byName[lower] == nil {
		o.byName[lower] = &option{name: name, key: o.key + "." + name, out: o.out}
	}
	return o.byName[lower]
}

// at returns the option of that name below this one, whether or not a tag gives it.
func (o *option) at(name string) *option {
	o.asked = append(o.asked, name)
	child := o.child(name)
	child.visited = true
	if !child.given {
		child.file = o.file.absent()
	}
	return child
}

// children are the given options directly below, by name.
func (o *option) children() (given []*option) {
	for _, child := range o.byName {
		if child.given {
			given = append(given, child)
		}
	}
	slices.SortFunc(given, func(a, b *option) int { return strings.Compare(a.name, b.name) })
	return given
}

func (o *option) text() string {
	o.read = true
	return o.value
}

func (o *option) list() []string {
	text := o.text()
	if o.file != nil && o.file.tree.Kind == yamlfile.List {
		return o.file.values()
	}
	return traefikv1.SplitList(text, ",")
}

// parsed reads an option's value with parse. A bad value fails the option, and the default is returned.
func parsed[T bool | int64 | time.Duration](o *option, byDefault T, want string, parse func(string) (T, error)) T {
	o.read = true
	if !o.hasValue {
		return byDefault
	}
	value, err := parse(o.value)
	if err != nil {
		o.failMalformed(fmt.Errorf("%.40q is not %s", o.value, want), "correct the value")
		return byDefault
	}
	return value
}

func (o *option) flag(byDefault bool) bool {
	return parsed(o, byDefault, "true or false", strconv.ParseBool)
}

func (o *option) integer() int64 {
	return parsed(o, 0, "a whole number", func(text string) (int64, error) { return strconv.ParseInt(text, 0, 64) })
}

// natural reads a number from 0 to most. It returns 0 if the option is not given.
func natural[T uint8 | uint16 | uint32](o *option, most T) T {
	number := o.integer()
	if number < 0 || number > int64(most) {
		o.fail(fmt.Errorf("%d is not from 0 to %d", number, most), "correct the value")
		return 0
	}
	return T(number)
}

var bareNumber = regexp.MustCompile(`^\d+$`)

// duration reads a duration, and takes a bare number as seconds.
func (o *option) duration() time.Duration {
	return parsed(o, 0, "a duration such as 10s", func(text string) (time.Duration, error) {
		if bareNumber.MatchString(text) {
			text += "s"
		}
		return time.ParseDuration(text)
	})
}

// enabled reports whether a group such as tls is on, which "true" or any option below it makes it.
func (o *option) enabled() bool {
	if value := o.text(); value != "" && !strings.EqualFold(value, "true") {
		o.skip()
		return false
	}
	return o.given
}

// skip marks an option and those below it as read.
func (o *option) skip() {
	o.read = true
	for _, child := range o.byName {
		child.skip()
	}
}

// accept marks as read some options that change nothing in Muster.
func (o *option) accept(names ...string) {
	for _, name := range names {
		o.at(name).skip()
	}
}

// warn reports a tag whose traffic is served, though not in every detail as by Traefik.
func (o *option) warn(cause error, fix string) {
	if o.file != nil {
		o.reportInFile(catalog.SeverityWarning, cause, fix)
		return
	}
	o.out.Warn(withoutValue(o.key), cause, fix)
}

// report reports a tag because of which traffic is lost, or goes elsewhere than it asks.
func (o *option) report(cause error, fix string) {
	if o.file != nil {
		o.reportInFile(catalog.SeverityError, cause, fix)
		return
	}
	o.out.Report(withoutValue(o.key), cause, fix)
}

// refusal returns the steps of a route that is refused because of a key at or near the option.
func (o *option) refusal(key string) []routing.Step {
	if o.file != nil {
		return []routing.Step{routing.Refuse{Reason: cannotHonourKey(key)}}
	}
	return refusal(key)
}

// fail reports a tag and marks it as failed, so that whatever it belongs to can be refused.
func (o *option) fail(cause error, fix string) {
	o.failed = true
	o.report(cause, fix)
}

// ignore warns of an option that Muster cannot honour, if it is given.
func (o *option) ignore(cause, fix string) { o.ifGiven(o.warn, cause, fix) }

// reject is ignore with a failure, for an option without which a route is not safe.
func (o *option) reject(cause, fix string) { o.ifGiven(o.fail, cause, fix) }

func (o *option) ifGiven(tell func(cause error, fix string), cause, fix string) {
	o.skip()
	if o.given {
		tell(errors.New(cause), fix)
	}
}

// finish fails every tag below that nothing has read.
func (o *option) finish() { o.finishExcept("", nil) }

// finishExcept is finish, but leaves some options for later. The fix, if any, is for a misspelt word above.
func (o *option) finishExcept(fix string, except []*option) {
	if slices.Contains(except, o) {
		return
	}
	if (o.hasValue || o.isEmptyGroup() && !o.visited) && !o.read {
		o.read = true
		o.failMalformed(errors.New("there is no such option"), cmp.Or(fix, "correct or remove it"))
	}
	for _, child := range o.children() {
		meant := fix
		if meant == "" && !slices.Contains(o.asked, strings.ToLower(child.name)) {
			if closest := suggest.Closest(child.name, o.asked); closest != "" {
				meant = fmt.Sprintf("did you mean %s.%s?", withoutValue(o.key), closest)
			}
		}
		child.finishExcept(meant, except)
	}
}

// failedAccessKey returns the first failed key below the option that may be an access rule, or "". Only the words below
// the option are judged, since those above are names that users chose.
func (o *option) failedAccessKey() string {
	for _, child := range o.children() {
		key := child.failedAccessKey()
		if dialect.ResemblesAccessRule(child.name) {
			key = child.failedKey()
		}
		if key != "" {
			return key
		}
	}
	return ""
}

// failedKey returns the first key at or below the option that has failed, or "".
func (o *option) failedKey() (first string) {
	if o.failed {
		return withoutValue(o.key)
	}
	for _, child := range o.byName {
		if key := child.failedKey(); key != "" && (first == "" || key < first) {
			first = key
		}
	}
	return first
}
