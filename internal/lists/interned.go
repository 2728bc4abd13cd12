package lists

import (
	"slices"
	"unique"
)

// Interned is an immutable list that can be compared with ==, and so can be part of a key. The zero value is empty.
type Interned[T comparable] struct{ first unique.Handle[link[T]] }

type link[T comparable] struct {
	item T
	rest Interned[T]
}

// Intern returns the list of some items.
func Intern[T comparable](items []T) (list Interned[T]) {
	for _, item := range slices.Backward(items) {
		list = Interned[T]{unique.Make(link[T]{item, list})}
	}
	return list
}

// All yields the items in order.
func (l Interned[T]) All(yield func(T) bool) {
	for l != (Interned[T]{}) {
		first := l.first.Value()
		if !yield(first.item) {
			return
		}
		l = first.rest
	}
}
