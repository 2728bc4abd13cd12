package ads

import (
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"

	"github.com/muster/muster/xds/internal/transport"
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

// wire reads and writes one gRPC stream, of a server that has [Codec].
type wire struct {
	stream  grpc.ServerStream
	decoder decoder
}

func newWire(stream grpc.ServerStream, delta bool) *wire {
	// Each wrapper is one more read of cold memory in every push.
	return &wire{transport.Unwrap(stream), decoder{delta: delta}}
}

// receive returns a request that is good until the next call.
func (w *wire) receive() (*request, error) {
	// The wait may be long, and the last request large.
	w.decoder.request = request{}
	return &w.decoder.request, transport.ReceiveError(w.stream.RecvMsg(&w.decoder))
}

func (w *wire) send(r *response) error {
	r.delta = w.decoder.delta
	return w.stream.SendMsg(r)
}
