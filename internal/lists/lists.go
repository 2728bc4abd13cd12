// Package lists has the operations on slices that package slices lacks.
package lists

import (
	"cmp"
	"slices"
)

// Map returns the result of a function for each element. It is never nil.
func Map[T, U any](all []T, convert func(T) U) []U {
	results := make([]U, len(all))
	for i, each := range all {
		results[i] = convert(each)
	}
	return results
}

// FlatMap joins the lists that a function returns for each element.
func FlatMap[T, U any](all []T, expand func(T) []U) []U { return slices.Concat(Map(all, expand)...) }

// Filter returns a new slice with the elements that pass a test, or nil if none does.
func Filter[T any](all []T, passes func(T) bool) (kept []T) {
	for _, each := range all {
		if passes(each) {
			kept = append(kept, each)
		}
	}
	return kept
}

// Find returns the first element that passes a test, or else the zero value.
func Find[T any](all []T, wanted func(T) bool) (found T) {
	if i := slices.IndexFunc(all, wanted); i >= 0 {
		found = all[i]
	}
	return found
}

// Every reports whether a test passes for each element.
func Every[T any](all []T, passes func(T) bool) bool {
	return !slices.ContainsFunc(all, func(each T) bool { return !passes(each) })
}

// AppendNew appends an item, unless the list has it.
func AppendNew[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

// SortedSet returns a new slice with the distinct elements in order, or nil if there are none.
func SortedSet[T cmp.Ordered](all []T) []T {
	sorted := append([]T(nil), all...)
	slices.Sort(sorted)
	return slices.Compact(sorted)
}
