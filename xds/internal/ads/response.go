package ads

import (
	"google.golang.org/grpc/mem"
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

// sharedBody is the length from which a body costs less to refer to than to copy.
const sharedBody = 256

// encode returns the response in pieces. Long bodies are not copied, however many proxies get them.
func (r *response) encode() mem.BufferSlice {
	ownBytes, shared := r.measure()
	pieces, own := make(mem.BufferSlice, 0, 2*shared+1), make([]byte, 0, ownBytes)
	own = appendText(own, responseVersion, r.version)
	for _, each := range r.resources {
		if r.delta {
			own = appendHeader(own, responseResource, r.wrapperSize(each))
			own = appendText(own, wrapperVersion, each.Version)
			own = appendText(own, wrapperName, each.Name)
			own = appendHeader(own, wrapperBody, r.anySize(each))
		} else {
			own = appendHeader(own, responseResource, r.anySize(each))
		}
		own = appendText(own, anyType, r.kind.URL())
		own = appendHeader(own, anyValue, len(each.Body))
		if len(each.Body) < sharedBody {
			own = append(own, each.Body...)
		} else {
			pieces, own = append(pieces, mem.SliceBuffer(own), mem.SliceBuffer(each.Body)), own[len(own):]
		}
	}
	own = appendText(own, responseType, r.kind.URL())
	own = appendText(own, responseNonce, r.nonce)
	for _, name := range r.removals() {
		own = appendText(own, responseRemoved, name)
	}
	return append(pieces, mem.SliceBuffer(own))
}

// measure counts the bodies that are shared, and the bytes of everything else.
func (r *response) measure() (ownBytes, shared int) {
	ownBytes = fieldSize(len(r.version)) + fieldSize(len(r.kind.URL())) + fieldSize(len(r.nonce))
	for _, each := range r.resources {
		if r.delta {
			ownBytes += fieldSize(r.wrapperSize(each))
		} else {
			ownBytes += fieldSize(r.anySize(each))
		}
		if len(each.Body) >= sharedBody {
			ownBytes, shared = ownBytes-len(each.Body), shared+1
		}
	}
	for _, name := range r.removals() {
		ownBytes += fieldSize(len(name))
	}
	return ownBytes, shared
}

func (r *response) removals() []string {
	if r.delta {
		return r.removed
	}
	return nil
}

func (r *response) wrapperSize(of *resource.Resource) int {
	return fieldSize(len(of.Version)) + fieldSize(len(of.Name)) + fieldSize(r.anySize(of))
}

func (r *response) anySize(of *resource.Resource) int {
	return fieldSize(len(r.kind.URL())) + fieldSize(len(of.Body))
}

func fieldSize(length int) int { return 1 + protowire.SizeBytes(length) }

func appendHeader(b []byte, number protowire.Number, length int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, number, protowire.BytesType), uint64(length)) //nolint:gosec // A length.
}

func appendText(b []byte, number protowire.Number, text string) []byte {
	return append(appendHeader(b, number, len(text)), text...)
}
