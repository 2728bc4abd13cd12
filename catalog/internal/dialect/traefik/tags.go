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

	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/internal/text/suggest"
)

// The limits on one instance's tags.
const (
	maxTags = 2048
	// maxWords is more than any key of Traefik's has.
	maxWords = 12
)

// option is one word of a tag's key, with all the tags below it. It remembers what was asked of
// it, so that what is left over can be reported.
type option struct {
	name, key, value string
	// given says that a tag has this key or one below it, and hasValue that one has just this key.
	given, hasValue bool
	read, failed    bool
	byName          map[string]*option
	asked           []string
	// stray is set on the root, to a tag that belongs to no option and may be meant as an access rule.
	stray string
	out   *dialect.Reading
}

// readTags arranges the tags that have the prefix. Of two with one key, the later counts.
func readTags(tags []string, prefix string, out *dialect.Reading) (*option, error) {
	root, count := &option{key: prefix, out: out}, 0
	for _, tag := range tags {
		key, value, hasValue := strings.Cut(tag, "=")
		key, isOurs := strings.CutPrefix(strings.TrimSpace(key), prefix+".")
		if !isOurs {
			continue
		}
		if count++; count > maxTags {
			return root, fmt.Errorf("there are more than %d such tags", maxTags)
		}
		if !hasValue {
			root.passOver(prefix+"."+key, "it has no value", "write it as KEY=VALUE")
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

// passOver reports a tag that Traefik does not read either. It is called on the root.
func (o *option) passOver(key, cause, fix string) {
	if dialect.ResemblesAccessRule(strings.TrimPrefix(showable(key), o.key)) || optsOut.MatchString(key) {
		o.stray = showable(key)
		o.out.Report(o.stray, errors.New(cause+", and it may be an access rule, so the routers are refused"), fix)
		return
	}
	o.out.Warn(showable(key), errors.New(cause+", so it is ignored"), fix)
}

// showable cuts a key where a mistyped tag's value, which may be a secret, could begin.
func showable(key string) string {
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

// at is the option of that name, whether or not it is given.
func (o *option) at(name string) *option {
	o.asked = append(o.asked, name)
	return o.child(name)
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

func (o *option) list() (items []string) {
	for item := range strings.SplitSeq(o.text(), ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

func parsed[T bool | int64 | time.Duration](o *option, byDefault T, want string, parse func(string) (T, error)) T {
	if o.read = true; !o.hasValue {
		return byDefault
	}
	value, err := parse(o.value)
	if err != nil {
		o.fail(fmt.Errorf("%.40q is not %s", o.value, want), "correct the value")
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

// natural is a number from 0 to most, and 0 if it is not given.
func natural[T uint8 | uint16 | uint32](o *option, most T) T {
	number := o.integer()
	if number < 0 || number > int64(most) {
		o.fail(fmt.Errorf("%d is not from 0 to %d", number, most), "correct the value")
		return 0
	}
	return T(number)
}

var bareNumber = regexp.MustCompile(`^\d+$`)

// duration takes a bare number as seconds.
func (o *option) duration() time.Duration {
	return parsed(o, 0, "a duration such as 10s", func(text string) (time.Duration, error) {
		if bareNumber.MatchString(text) {
			text += "s"
		}
		return time.ParseDuration(text)
	})
}

// enabled is for a group such as tls, which "true" or any option below it turns on.
func (o *option) enabled() bool {
	if value := o.text(); value != "" && !strings.EqualFold(value, "true") {
		o.skip()
		return false
	}
	return o.given
}

// skip takes an option and those below it as read.
func (o *option) skip() {
	o.read = true
	for _, child := range o.byName {
		child.skip()
	}
}

// accept takes options that change nothing here.
func (o *option) accept(names ...string) {
	for _, name := range names {
		o.at(name).skip()
	}
}

// warn reports a tag whose traffic is served, though not in every detail as by Traefik.
func (o *option) warn(cause error, fix string) { o.out.Warn(showable(o.key), cause, fix) }

// report reports a tag because of which traffic is lost, or goes elsewhere than it asks.
func (o *option) report(cause error, fix string) { o.out.Report(showable(o.key), cause, fix) }

// fail reports a tag that [option.fault] then finds.
func (o *option) fail(cause error, fix string) {
	o.failed = true
	o.report(cause, fix)
}

// ignore reports an option, if it is given, that has no effect here.
func (o *option) ignore(cause, fix string) {
	if o.skip(); o.given {
		o.warn(errors.New(cause), fix)
	}
}

// lose is ignore for an option without which traffic fails.
func (o *option) lose(cause, fix string) {
	if o.skip(); o.given {
		o.report(errors.New(cause), fix)
	}
}

// reject is ignore for an option without which a route is not safe.
func (o *option) reject(cause, fix string) {
	if o.skip(); o.given {
		o.fail(errors.New(cause), fix)
	}
}

// finish fails every tag below that nothing has read.
func (o *option) finish() { o.finishAmong("", nil) }

// finishAmong leaves some options for later. The fix, if any, is for a misspelt word above.
func (o *option) finishAmong(fix string, except []*option) {
	if slices.Contains(except, o) {
		return
	}
	if o.hasValue && !o.read {
		o.read = true
		o.fail(errors.New("there is no such option"), cmp.Or(fix, "correct or remove it"))
	}
	for _, child := range o.children() {
		meant := fix
		if meant == "" && !slices.Contains(o.asked, strings.ToLower(child.name)) {
			if closest := suggest.Closest(child.name, o.asked); closest != "" {
				meant = fmt.Sprintf("did you mean %s.%s?", showable(o.key), closest)
			}
		}
		child.finishAmong(meant, except)
	}
}

// suspect is the first key at or below the option that has failed and may be an access rule, or empty.
// Only the words below the option are judged, since those above have names that users chose.
func (o *option) suspect() string {
	for _, child := range o.children() {
		key := child.suspect()
		if dialect.ResemblesAccessRule(child.name) {
			key = child.fault()
		}
		if key != "" {
			return key
		}
	}
	return ""
}

// fault is the first key at or below the option that has failed, or empty.
func (o *option) fault() (first string) {
	if o.failed {
		return showable(o.key)
	}
	for _, child := range o.byName {
		if key := child.fault(); key != "" && (first == "" || key < first) {
			first = key
		}
	}
	return first
}
