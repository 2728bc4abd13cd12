package reports

import (
	"encoding/binary"
	"iter"

	"google.golang.org/protobuf/encoding/protowire"
)

// This file reads a few fields of encoded protocol buffers, without the allocations of decoding all of them.

// field is one field of a message. It has a number or a text, by its wire type.
type field struct {
	id     protowire.Number
	number uint64
	text   string
}

// nextField reads the first field of a message. It reports false at the end, and at what is malformed.
func nextField(message string) (f field, rest string, ok bool) {
	tag, rest, ok := nextVarint(message)
	var wireType protowire.Type
	f.id, wireType = protowire.DecodeTag(tag)
	var length uint64
	switch {
	case !ok:
	case wireType == protowire.VarintType:
		f.number, rest, ok = nextVarint(rest)
	case wireType == protowire.BytesType:
		length, rest, ok = nextVarint(rest)
	case wireType == protowire.Fixed32Type:
		length = 4
	case wireType == protowire.Fixed64Type:
		length = 8
	default:
		ok = false
	}
	if !ok || length > uint64(len(rest)) {
		return field{}, "", false
	}
	f.text = rest[:length]
	return f, rest[length:], true
}

func nextVarint(encoded string) (n uint64, rest string, ok bool) {
	for i := range min(len(encoded), binary.MaxVarintLen64) {
		n |= uint64(encoded[i]&0x7f) << (7 * i)
		if encoded[i] < 0x80 {
			return n, encoded[i+1:], true
		}
	}
	return 0, "", false
}

// fields yields the fields of a message.
func fields(message string) iter.Seq[field] {
	return func(yield func(field) bool) {
		for f, rest, ok := nextField(message); ok && yield(f); {
			f, rest, ok = nextField(rest)
		}
	}
}

// fieldsNumbered yields the texts, or the encoded messages, that a message has under one number.
func fieldsNumbered(message string, id protowire.Number) iter.Seq[string] {
	return func(yield func(string) bool) {
		for f := range fields(message) {
			if f.id == id && !yield(f.text) {
				return
			}
		}
	}
}
