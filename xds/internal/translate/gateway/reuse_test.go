package gateway

import (
	"bytes"
	"slices"
	"testing"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

func TestATableFromPiecesIsTheOneThatProtobufWrites(t *testing.T) {
	a, b := exposing("a", on(routing.HostIs("a.test"), routing.PathUnder("/a"))), exposing("b", on(routing.HostIs("b.test")))
	rest := func(steps ...routing.Step) *Exposure {
		return exposing("rest", with(on(), steps...))
	}
	secure := planned(t, "", a, rest(routing.RedirectRegex{Regex: "a", Replacement: "b", Status: routing.RedirectStatus{Get: 302, Other: 307}}))
	plain := secure
	secure.Rules = slices.Clone(plain.Rules)
	for i := range secure.Rules {
		secure.Rules[i].TLS = true
	}
	var hosts routetable.HostCache
	for i, table := range []routetable.Table{planned(t, "", a), planned(t, "", a, b), planned(t, "", a, b, rest()), planned(t, "", a, b, rest(routing.AddPrefix{Prefix: "/x"})), plain, secure, planned(t, "")} {
		got, err := table.EncodeAfter(&hosts)
		fresh, freshErr := table.Encode()
		if err != nil || freshErr != nil {
			t.Fatal(err, freshErr)
		}
		var whole routev3.RouteConfiguration
		if err := proto.Unmarshal(got.Body, &whole); err != nil || got.Version != fresh.Version || !bytes.Equal(got.Body, envoyconf.MustPack(&whole).GetValue()) {
			t.Errorf("table %d is %v (%v), with version %s and not %s", i, &whole, err, got.Version, fresh.Version)
		}
	}
}
