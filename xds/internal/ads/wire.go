package ads

import (
	"google.golang.org/grpc"

	"github.com/muster/muster/xds/internal/transport"
)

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
