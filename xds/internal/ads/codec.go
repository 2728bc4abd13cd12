package ads

import (
	"hash/maphash"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/xds/internal/resource"
)

// Codec is gRPC's own but for one shortcut. Every State of the World ACK repeats all the names that
// the client subscribes to, and these are not decoded while they stay the same.
func Codec() encoding.CodecV2 { return codec{encoding.GetCodecV2(grpcproto.Name)} }

type codec struct{ encoding.CodecV2 }

func (c codec) Unmarshal(data mem.BufferSlice, into any) error {
	r, ok := into.(*sotwRequest)
	if !ok {
		return c.CodecV2.Unmarshal(data, into)
	}
	encoded := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer encoded.Free()
	return r.decode(encoded.ReadOnlyData())
}

// namesField is DiscoveryRequest's resource_names.
const namesField = 3

var namesSeed = maphash.MakeSeed()

// lastNames has a hash of the names in one stream's last request of each type, or 0.
type lastNames [resource.TypeCount]uint64

// sotwRequest is a plain request to any other codec.
type sotwRequest struct {
	discoveryv3.DiscoveryRequest
	last *lastNames
	// sameNames says that the names are left out, being those of the last request of this type.
	sameNames bool
}

func (r *sotwRequest) decode(encoded []byte) error {
	message := &r.DiscoveryRequest
	before, names, after := cutNames(encoded)
	merge := proto.UnmarshalOptions{Merge: true}
	var hash uint64
	if len(names) > 0 && merge.Unmarshal(before, message) == nil && merge.Unmarshal(after, message) == nil && len(r.ResourceNames) == 0 {
		hash = maphash.Bytes(namesSeed, names)
	}
	if kind, served := resource.TypeOf(r.TypeUrl); served && hash != 0 && hash == r.last[kind] {
		r.sameNames = true
		return nil
	}
	if err := proto.Unmarshal(encoded, message); err != nil {
		return err
	}
	if kind, served := resource.TypeOf(r.TypeUrl); served {
		r.last[kind] = hash
	}
	return nil
}

// cutNames cuts an encoded request around its first run of names. Encoders write only one.
func cutNames(encoded []byte) (before, names, after []byte) {
	start := skipFields(encoded, false)
	end := start + skipFields(encoded[start:], true)
	return encoded[:start], encoded[start:end], encoded[end:]
}

// skipFields returns the length of the leading fields that are names, or of those that are not.
func skipFields(encoded []byte, names bool) (length int) {
	for {
		number, wireType, size := protowire.ConsumeField(encoded[length:])
		if isName := number == namesField && wireType == protowire.BytesType; size < 0 || isName != names {
			return length
		}
		length += size
	}
}
