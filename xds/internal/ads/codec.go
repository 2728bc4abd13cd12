package ads

import (
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
)

// Codec returns the codec that the gRPC server must use. It puts responses together from resources that are encoded
// already, and skips what repeats in ACKs. Every other message goes to gRPC's own.
func Codec() encoding.CodecV2 { return codec{encoding.GetCodecV2(grpcproto.Name)} }

type codec struct{ encoding.CodecV2 }

func (c codec) Marshal(message any) (mem.BufferSlice, error) {
	if r, ok := message.(*response); ok {
		return r.encode(), nil
	}
	return c.CodecV2.Marshal(message)
}

func (c codec) Unmarshal(data mem.BufferSlice, into any) error {
	d, ok := into.(*decoder)
	if !ok {
		return c.CodecV2.Unmarshal(data, into)
	}
	encoded := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer encoded.Free()
	return d.decode(encoded.ReadOnlyData())
}
