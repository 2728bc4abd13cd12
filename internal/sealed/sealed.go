// Package sealed carries internal values through exported options, without their becoming part of
// what those promise.
package sealed

// Value has no exported field or method. The zero value holds T's.
type Value[T any] struct{ inner T }

// Seal wraps a value.
func Seal[T any](inner T) Value[T] { return Value[T]{inner} }

// Open returns what [Seal] was given.
func Open[T any](v Value[T]) T { return v.inner }

func (v Value[T]) open() T { return v.inner }

// Inside opens the value that a struct embeds. Under an unexported alias, that exports nothing at all.
func Inside[T any](holder interface{ open() T }) T { return holder.open() }

func (v *Value[T]) set(inner T) { v.inner = inner }

// With returns a copy of a struct, in which the value that it embeds is the given one.
func With[Holder, T any, P interface {
	*Holder
	set(T)
}](holder Holder, inner T) Holder {
	P(&holder).set(inner)
	return holder
}
