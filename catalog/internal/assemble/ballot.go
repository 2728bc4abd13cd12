package assemble

import (
	"fmt"
	"reflect"
	"slices"
)

// ballot counts the instances' votes on the definition of one thing, such as a route.
type ballot[T any] struct {
	candidates []candidate[T]
}

// candidate is one definition in a ballot.
type candidate[T any] struct {
	// description is for people, and meaning is the value without whatever only says how it was written.
	description    string
	value, meaning T
	// guards says that the definition has access rules.
	guards bool
	votes  int
}

// ballots are the ballots on several things, by name. The zero value is ready.
type ballots[K comparable, T any] map[K]*ballot[T]

func (b *ballots[K, T]) on(key K) *ballot[T] {
	if *b == nil {
		*b = ballots[K, T]{}
	}
	if (*b)[key] == nil {
		(*b)[key] = &ballot[T]{}
	}
	return (*b)[key]
}

func (b *ballot[T]) vote(description string, value T, votes int) {
	b.add(candidate[T]{description: description, value: value, meaning: value, votes: votes})
}

func (b *ballot[T]) add(c candidate[T]) {
	for i := range b.candidates {
		if reflect.DeepEqual(b.candidates[i].meaning, c.meaning) {
			b.candidates[i].votes += c.votes
			return
		}
	}
	b.candidates = append(b.candidates, c)
}

// winner returns the definition with most votes, or the first among equals, and reports any disagreement. One with
// access rules beats any without, so that a route is closed from the first instance that asks for it.
func (b *ballot[T]) winner(a *assembly, what string) (value T) {
	if len(b.candidates) == 0 {
		return value
	}
	slices.SortStableFunc(b.candidates, func(x, y candidate[T]) int {
		switch {
		case x.guards == y.guards:
			return y.votes - x.votes
		case x.guards:
			return -1
		}
		return 1
	})
	if len(b.candidates) > 1 {
		a.serviceProblem("its instances disagree on "+what+": "+describeWin(b.candidates[0], b.candidates[1]),
			"give all instances the same tags; during a rollout this ends by itself")
	}
	return b.candidates[0].value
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
