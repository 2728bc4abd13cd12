package ads

import (
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/muster/muster/xds/internal/resource"
)

// response is a response of either variant.
type response struct {
	kind           resource.Type
	delta          bool
	nonce, version string
	resources      []*resource.Resource
	// removed is sent only in Delta.
	removed []string
}

// The numbers of the fields that are written. Each is below 16, and so has a tag of one byte.
const (
	// DiscoveryResponse and DeltaDiscoveryResponse.
	responseVersion, responseResource, responseType, responseNonce, responseRemoved = 1, 2, 4, 5, 6
	// Delta's Resource.
	wrapperVersion, wrapperBody, wrapperName = 1, 2, 3
	// Any.
	anyType, anyValue = 1, 2
)

func (r *response) size() int {
	size := fieldSize(len(r.version)) + fieldSize(len(r.kind.URL())) + fieldSize(len(r.nonce))
	for _, each := range r.resources {
		if r.delta {
			size += fieldSize(r.wrapperSize(each))
		} else {
			size += fieldSize(r.anySize(each))
		}
	}
	if r.delta {
		for _, name := range r.removed {
			size += fieldSize(len(name))
		}
	}
	return size
}

func (r *response) appendTo(b []byte) []byte {
	b = appendField(b, responseVersion, r.version)
	for _, each := range r.resources {
		if r.delta {
			b = appendHeader(b, responseResource, r.wrapperSize(each))
			b = appendField(b, wrapperVersion, each.Version)
			b = r.appendAny(b, wrapperBody, each)
			b = appendField(b, wrapperName, each.Name)
		} else {
			b = r.appendAny(b, responseResource, each)
		}
	}
	b = appendField(b, responseType, r.kind.URL())
	b = appendField(b, responseNonce, r.nonce)
	if r.delta {
		for _, name := range r.removed {
			b = appendField(b, responseRemoved, name)
		}
	}
	return b
}

func (r *response) wrapperSize(of *resource.Resource) int {
	return fieldSize(len(of.Version)) + fieldSize(r.anySize(of)) + fieldSize(len(of.Name))
}

func (r *response) anySize(of *resource.Resource) int {
	return fieldSize(len(r.kind.URL())) + fieldSize(len(of.Body))
}

func (r *response) appendAny(b []byte, number protowire.Number, of *resource.Resource) []byte {
	b = appendHeader(b, number, r.anySize(of))
	b = appendField(b, anyType, r.kind.URL())
	return appendField(b, anyValue, of.Body)
}

func fieldSize(length int) int { return 1 + protowire.SizeBytes(length) }

func appendHeader(b []byte, number protowire.Number, length int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, number, protowire.BytesType), uint64(length)) //nolint:gosec // A length.
}

func appendField[T string | []byte](b []byte, number protowire.Number, value T) []byte {
	return append(appendHeader(b, number, len(value)), value...)
}
