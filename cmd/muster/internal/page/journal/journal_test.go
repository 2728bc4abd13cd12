package journal

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
)

var api = catalog.ParseServiceName("api", "")

func serving(id string, port uint16) merged.Endpoint {
	return merged.Endpoint{ID: id, Address: catalog.Address{Host: "10.0.0.1", Port: port}, Dial: []netip.AddrPort{netip.AddrPortFrom(netip.MustParseAddr("10.0.0.1"), port)}}
}

func with(endpoints ...merged.Endpoint) *merged.Service { return &merged.Service{Endpoints: endpoints} }

func changeTo(service *merged.Service) merged.Change {
	return merged.NewChange(merged.Contents{Services: map[catalog.ServiceName]*merged.Service{api: service}})
}

func TestWhatAChangeIsCalled(t *testing.T) {
	failing := merged.Endpoint{ID: "a", Reason: "its check fails"}
	routed := func(host string, priority int64) *merged.Service {
		return &merged.Service{Routes: []routing.Route{{
			Placement: routing.Placement{Priority: priority}, Rule: routing.Rule{{{Subject: routing.Host, Test: routing.Is, Value: host}}},
		}}}
	}
	mistakenAt := func(origin string) *merged.Service {
		return &merged.Service{Problems: []catalog.Problem{{Subject: origin, About: catalog.Subject{Origin: origin}, Cause: "bad tag"}}}
	}
	edited := func(edit func(*merged.Endpoint)) *merged.Service {
		s := with(serving("a", 80))
		edit(&s.Endpoints[0])
		return s
	}
	inBackend := func(port uint16) *merged.Service {
		return &merged.Service{Endpoints: []merged.Endpoint{{ID: "a"}}, Backends: []merged.Backend{{Endpoints: []merged.Endpoint{serving("a", port)}}}}
	}
	for _, c := range []struct {
		before, after *merged.Service
		want          string
	}{
		{nil, with(serving("a", 80)), "registered; a joined at 10.0.0.1:80"},
		{with(), nil, "deregistered"},
		{with(), &merged.Service{Departed: true}, "deregistered"},
		{&merged.Service{Departed: true}, nil, ""},
		{nil, &merged.Service{Alias: true}, ""},
		{with(serving("a", 80)), with(serving("a", 80)), ""},
		{with(serving("a", 80)), with(serving("b", 81)), "b joined at 10.0.0.1:81; a left"},
		{with(serving("a", 80)), with(serving("a", 81)), "a moved from 10.0.0.1:80 to 10.0.0.1:81"},
		{with(serving("a", 80)), with(failing), "a gets no traffic: its check fails"},
		{with(failing), with(serving("a", 80)), "a gets traffic at 10.0.0.1:80"},
		{routed("a.test", 0), routed("b.test", 0), "route added: b.test/; route removed: a.test/"},
		{with(), &merged.Service{Routes: []routing.Route{{Rule: routing.Rule{{{Subject: routing.Header, Key: "x-key", Test: routing.Is, Value: "secret"}}}}}},
			`route added: */ and header "x-key" is "…"`},
		{routed("a.test", 0), routed("a.test", 1), "route changed: a.test/"},
		{with(), &merged.Service{Sidecars: []merged.Sidecar{{Upstreams: []merged.Upstream{{Service: api}}}}}, "upstream added: api"},
		{&merged.Service{Problems: []catalog.Problem{{Cause: "bad tag"}}}, with(), "problem gone: bad tag"},
		{with(), &merged.Service{RoutedBy: []string{"web"}}, "settings changed: services that may route to it"},
		{mistakenAt("catalog.yaml:3"), mistakenAt("catalog.yaml:4"), ""},
		{with(), &merged.Service{Seniority: merged.Seniority{Sequence: 2}}, ""},
		{with(serving("a", 80)), edited(func(e *merged.Endpoint) { e.Standby, e.Reason = true, "other words" }), ""},
		{with(serving("a", 80)), edited(func(e *merged.Endpoint) { e.Held = true }), "a has left its catalog, and its removal is held"},
		{edited(func(e *merged.Endpoint) { e.Unseen = "its agent is down" }), with(serving("a", 80)), "a is in its catalog's sight again"},
		{with(serving("a", 80)), edited(func(e *merged.Endpoint) { e.SidecarAddress.Port = 1 }), "a changed: sidecar address"},
		{&merged.Service{Sidecars: make([]merged.Sidecar, 1)}, &merged.Service{Sidecars: []merged.Sidecar{{Inbound: &merged.Inbound{}}}},
			"sidecars changed: inbound listener or allowed callers"},
		{inBackend(80), inBackend(81), "a moved from 10.0.0.1:80 to 10.0.0.1:81"},
	} {
		var j Journal
		j.Record(changeTo(c.before))
		j.Record(changeTo(c.after))
		got := ""
		if entries := j.Entries(); len(entries) > 1 {
			got = strings.Join(entries[0].Lines, "; ")
		}
		if got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestAChangeOfIntentionsIsNoted(t *testing.T) {
	var j Journal
	for _, allows := range []bool{true, true, false} {
		j.Record(merged.NewChange(merged.Contents{Mesh: &mesh.State{Access: &mesh.Access{Intentions: map[string][]mesh.Intention{"api": {{Source: "web", Allows: allows}}}}}}))
	}
	var got []string
	for _, entry := range j.Entries() {
		got = append(got, entry.Lines...)
	}
	if diff := cmp.Diff([]string{"intentions changed", "started to serve; services: 0"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestTheJournalIsBounded(t *testing.T) {
	var j Journal
	j.Record(changeTo(with()))
	for i := range maxEntries {
		j.Note("config", fmt.Sprint(i))
	}
	many := with()
	for i := range 100 {
		many.Endpoints = append(many.Endpoints, serving(fmt.Sprint(i, strings.Repeat("x", 5000)), 80))
	}
	j.Record(changeTo(many))
	entries := j.Entries()
	if len(entries) != maxEntries || entries[maxEntries-1].Lines[0] != "1" {
		t.Errorf("there are %d entries, and the oldest is %v", len(entries), entries[len(entries)-1])
	}
	if lines := entries[0].Lines; len(lines) != maxLines+1 || lines[maxLines] != "and 92 more" || len(lines[0]) > 2*maxLineLength {
		t.Errorf("the newest is %.100q", lines)
	}
}
