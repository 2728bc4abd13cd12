package translate

import (
	"cmp"
	"iter"
	"maps"
	"reflect"
	"slices"
)

// SortedKeys returns the keys of a map in order.
func SortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }

// DeepEqual is [reflect.DeepEqual] for two values of one type.
func DeepEqual[T any](a, b T) bool { return reflect.DeepEqual(a, b) }

// GroupBy returns copies of the elements in groups with equal keys, in the order of those.
func GroupBy[T any, K cmp.Ordered](all []T, key func(T) K) [][]T {
	sorted := slices.Clone(all)
	slices.SortStableFunc(sorted, func(a, b T) int { return cmp.Compare(key(a), key(b)) })
	return slices.Collect(Runs(sorted, func(a, b *T) bool { return key(*a) == key(*b) }))
}

// Runs yields the longest stretches of a slice whose elements are the same.
func Runs[T any](all []T, same func(a, b *T) bool) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		for start, end := 0, 0; start < len(all); start = end {
			for end < len(all) && same(&all[start], &all[end]) {
				end++
			}
			if !yield(all[start:end:end]) {
				return
			}
		}
	}
}
