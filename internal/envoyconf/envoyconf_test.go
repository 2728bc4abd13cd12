package envoyconf

import (
	"bytes"
	"strconv"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/structpb"
)

func TestPackValidates(t *testing.T) {
	if _, err := Pack(SocketAddress("", 80)); err == nil {
		t.Error("an address with no host was packed")
	}
}

func TestPackGivesEqualBytesForEqualMaps(t *testing.T) {
	node := &corev3.Node{Metadata: &structpb.Struct{Fields: map[string]*structpb.Value{}}}
	for i := range 50 {
		node.Metadata.Fields[strconv.Itoa(i)] = structpb.NewBoolValue(true)
	}
	first := MustPack(node).GetValue()
	for range 10 {
		if !bytes.Equal(first, MustPack(node).GetValue()) {
			t.Fatal("one message was encoded in two ways")
		}
	}
}

func TestJSONHasEnvoysNamesAndFixedSpacing(t *testing.T) {
	const want = `{
  "socket_address": {
    "address": "::1",
    "port_value": 80
  }
}
`
	if got, err := JSON(SocketAddress("::1", 80)); err != nil || string(got) != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}
