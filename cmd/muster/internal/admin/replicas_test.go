package admin

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/netaddr"
)

func said[T any](replica string, value T) Answer[T] {
	return Answer[T]{Address: netaddr.Address{Host: replica, Port: 1}, Value: value}
}

func expectProblems(t *testing.T, problems []catalog.Problem, want ...string) {
	t.Helper()
	var got []string
	for _, p := range problems {
		got = append(got, p.Subject+": "+p.Cause)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestOnlyADifferenceThatLastsIsADisagreement(t *testing.T) {
	digest := func(service, hash string) Digest { return Digest{Service: service, Source: "file", Digest: hash} }
	same, unready := digest("same", "0"), said[[]Digest]("d", nil)
	unready.Err = errors.New("not ready")
	look := func(passing string) []Answer[[]Digest] {
		ahead := []Digest{same, digest("stuck", "2"), digest("new", "1"), digest(passing, "1")}
		return []Answer[[]Digest]{said("a", ahead), said("b", []Digest{same, digest("stuck", "1")}), said("c", ahead), unready}
	}
	looks := [][]Answer[[]Digest]{look("early"), look("late")}
	synctest.Test(t, func(t *testing.T) {
		problems := compareCatalogs(t.Context(), func() (next []Answer[[]Digest]) {
			next, looks = looks[0], looks[1:]
			return next
		})
		expectProblems(t, problems,
			"replica d:1: its catalog cannot be compared: not ready",
			"service new: the replicas disagree: 1 from file on a:1, c:1; absent on b:1",
			"service stuck: the replicas disagree: 1 from file on b:1; 2 from file on a:1, c:1")
	})
}

func TestReplicasWithStoresOfTheirOwnAreReported(t *testing.T) {
	with := func(replica, account string) Answer[Status] {
		return said(replica, Status{Certificates: slices.Repeat([]explain.Certificate{{Gateway: "edge", Resolver: "le", Account: account}}, 2)})
	}
	agreeing := []Answer[Status]{with("a", ""), with("b", "one"), with("c", "one")}
	expectProblems(t, compareAccounts(agreeing))
	if got := compareAccounts(append(agreeing, with("d", "two"))); len(got) != 1 || got[0].Subject != "gateway edge" {
		t.Errorf("the problems are %v", got)
	}
}

func TestSourcesAreComparedAndProblemsUnited(t *testing.T) {
	shared, own := catalog.Problem{Subject: "shared"}, catalog.Problem{Subject: "own"}
	typed := catalog.Problem{Subject: "shared", Kind: catalog.ProblemUndefinedName}
	file := watch.SourceStatus{Name: "file", Ready: true}
	statuses := []Answer[Status]{
		said("a", Status{Sources: []watch.SourceStatus{file, {Name: "consul", Ready: true}, {Name: "nomad"}}, Problems: []catalog.Problem{shared}}),
		said("b", Status{Sources: []watch.SourceStatus{file, {Name: "consul", Ready: true, Error: "no leader"}}, Problems: []catalog.Problem{own, typed}}),
	}
	expectProblems(t, compareSources(statuses),
		"source consul: the replicas disagree: failing on b:1; ok on a:1",
		"source nomad: the replicas disagree: absent on b:1; loading on a:1")
	if got := uniteProblems(statuses); len(got) != 2 || !slices.Equal(got[0].Replicas, []string{"a:1", "b:1"}) || !slices.Equal(got[1].Replicas, []string{"b:1"}) {
		t.Errorf("the problems are %+v", got)
	}
}
