package ads

import (
	"fmt"
	"testing"

	"github.com/muster/muster/xds/internal/resource"
)

func BenchmarkACK(b *testing.B) {
	for _, count := range []int{0, 20, 1000} {
		var names []string
		for i := range count {
			names = append(names, fmt.Sprintf("service-%04d", i))
		}
		ack, d := encodedACK(b, resource.Endpoints, "1", names...), &decoder{}
		if count == 0 {
			ack, d = encodedDeltaACK(b, "1"), &decoder{delta: true}
		}
		compare(b, fmt.Sprint(count, " names"), func() error { return d.decodeInFull(ack) }, func() error { return d.DecodeWire(ack) })
	}
}

func BenchmarkResponse(b *testing.B) {
	for _, size := range []int{250, 250_000} {
		r := &response{kind: resource.Endpoints, delta: true, nonce: nonce(1), version: resource.Version(1)}
		r.resources = resource.Set{resource.Of("service-0001", make([]byte, size), resource.Needs{})}
		marshal := func(message any) error {
			buffers, err := Codec().Marshal(message)
			buffers.Free()
			return err
		}
		compare(b, fmt.Sprint(size, " bytes"), func() error { return marshal(asMessage(r)) }, func() error { return marshal(r) })
	}
}

func compare(b *testing.B, name string, plain, own func() error) {
	for i, work := range []func() error{plain, own} {
		b.Run(name+[]string{"/plain", "/own"}[i], func(b *testing.B) {
			for b.Loop() {
				if err := work(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
