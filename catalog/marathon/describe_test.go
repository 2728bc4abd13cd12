package marathon

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/catalog/internal/nativetags"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// content is what a sink knows after some updates.
type content struct {
	services map[string]catalog.Service
	problems []catalog.Problem
}

func (c *content) apply(update catalog.Update) {
	if update.Complete {
		c.services = map[string]catalog.Service{}
	}
	for _, service := range update.Services {
		c.services[service.Name.Name] = service
	}
	for _, name := range update.Removed {
		delete(c.services, name.Name)
	}
	c.problems = update.Problems
}

// serving writes NAME=[PAIR ...] for each service, with the pairs that get traffic.
func (c *content) serving(mode catalog.AddressMode) string {
	var words []string
	for _, name := range slices.Sorted(maps.Keys(c.services)) {
		var pairs []string
		demand := nativetags.Parse(c.services[name].Tags, "").Address
		for _, instance := range c.services[name].Instances {
			choice, err := address.Choose(&instance, address.Preference{Mode: mode}, demand)
			if err == nil && choice.Port != 0 && len(instance.Conditions) == 0 {
				pairs = append(pairs, choice.String())
			}
		}
		slices.Sort(pairs)
		words = append(words, fmt.Sprintf("%s=%v", name, pairs))
	}
	return strings.Join(words, " ")
}

// causes writes one problem a line.
func (c *content) causes() string {
	problems := slices.Clone(c.problems)
	for _, name := range slices.Sorted(maps.Keys(c.services)) {
		problems = append(problems, c.services[name].Problems...)
	}
	var lines []string
	for _, problem := range problems {
		lines = append(lines, problem.Subject+": "+problem.Cause)
	}
	return strings.Join(lines, "\n")
}

// check wants no problem at all where cause is empty.
func (c *content) check(t *testing.T, serving, cause string) {
	t.Helper()
	if got := c.serving(catalog.AddressAuto); got != serving {
		t.Errorf("serving %s\n   want %s", got, serving)
	}
	if got := c.causes(); !strings.Contains(got, cause) || cause == "" && got != "" {
		t.Errorf("the problems are %q, want %q", got, cause)
	}
}

// reader feeds answers to one tracker.
type reader struct {
	tracker
	content
}

func (r *reader) read(t *testing.T, apps ...string) *content {
	t.Helper()
	decoded, err := decodeApps([]byte(answerOf(apps...)))
	if err != nil {
		t.Fatal(err)
	}
	r.apply(r.replace(decoded))
	return &r.content
}

func read(t *testing.T, apps ...string) *content {
	t.Helper()
	return new(reader).read(t, apps...)
}

func answerOf(apps ...string) string { return `{"apps":[` + strings.Join(apps, ",") + `]}` }

// appWith is the app /web with the given fields and one running task, which the later fields of
// task overrule.
func appWith(fields, task string) string {
	return fmt.Sprintf(`{"id":"/web",%s"tasks":[{%s"id":"t1"}]}`, comma(fields),
		`"state":"TASK_RUNNING","host":"agent","ports":[31000,31001],"ipAddresses":[{"ipAddress":"192.0.2.1"},{"ipAddress":"2001:db8::1"}],`+comma(task))
}

func comma(fields string) string {
	if fields == "" {
		return ""
	}
	return fields + ","
}
