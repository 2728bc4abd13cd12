package assemble

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/routing"
)

// ballot has the instances' votes on the definition of one thing, such as a route.
type ballot[T any] []candidate[T]

// candidate is one definition in a ballot.
type candidate[T any] struct {
	// description is for people, and meaning is the value without whatever only says how it was written.
	description    string
	value, meaning T
	// guards says that the definition has access rules.
	guards bool
	votes  int
}

func votesFor[T any](value T, description string, votes int) candidate[T] {
	return candidate[T]{description: description, value: value, meaning: value, votes: votes}
}

// with returns the ballot with a candidate's votes added.
func (b ballot[T]) with(c candidate[T]) ballot[T] {
	i := slices.IndexFunc(b, func(other candidate[T]) bool { return reflect.DeepEqual(other.meaning, c.meaning) })
	if i < 0 {
		return append(b, c)
	}
	b[i].votes += c.votes
	return b
}

// winner returns the definition with most votes, or the first among equals, and reports any disagreement. One with
// access rules beats any without, so that a route is closed from the first instance that asks for it.
func (b ballot[T]) winner(a *assembly, what string) (value T) {
	if len(b) == 0 {
		return value
	}
	slices.SortStableFunc(b, func(x, y candidate[T]) int {
		switch {
		case x.guards == y.guards:
			return y.votes - x.votes
		case x.guards:
			return -1
		}
		return 1
	})
	if len(b) > 1 {
		a.serviceProblem("its instances disagree on "+what+": "+describeWin(b[0], b[1]),
			"give all instances the same tags; during a rollout this ends by itself")
	}
	return b[0].value
}

func describeWin[T any](winner, loser candidate[T]) string {
	switch {
	case winner.description != loser.description:
		return fmt.Sprintf("%q is used, %q is not", winner.description, loser.description)
	case winner.guards != loser.guards:
		return "the definition with access rules is used"
	}
	return fmt.Sprintf("the definition of %d is used, that of %d is not", winner.votes, loser.votes)
}

// ballots are the ballots on several things of one kind, by name.
type ballots[T any] map[routing.Name]ballot[T]

func (b ballots[T]) add(name routing.Name, c candidate[T]) { b[name] = b[name].with(c) }

// winners returns the winner of each ballot, sorted by name. Messages call each thing by its kind, such as "the route".
func (b ballots[T]) winners(a *assembly, kind string) (values []T) {
	for _, name := range slices.SortedFunc(maps.Keys(b), compareNames) {
		values = append(values, b[name].winner(a, strings.TrimSpace(kind+" "+name.Name)))
	}
	return values
}

func compareNames(a, b routing.Name) int {
	return cmp.Or(cmp.Compare(a.Dialect, b.Dialect), cmp.Compare(a.Name, b.Name))
}
