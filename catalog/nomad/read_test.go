package nomad

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/muster/muster/catalog/internal/remote"
)

func TestALossThatNoEventToldOfIsOneUpdateAndSuspectIfHistoryIsLost(t *testing.T) {
	const count = 3 * rescanBatch
	for name, test := range map[string]struct {
		change func(*fakeNomad)
		want   []string
	}{
		"a rebuilt server":    {func(n *fakeNomad) { n.index, n.serviceIndex = 10, 1 }, []string{remote.IndexFell}},
		"a restored snapshot": {func(n *fakeNomad) { n.serviceIndex = 1 }, []string{remote.IndexFell}},
		"another cluster": {func(n *fakeNomad) {
			n.index, n.serviceIndex, n.nodes["n1"] = 9000, 9000, wireNode{ID: "n1", Status: "ready", CreateIndex: 8, ModifyIndex: 8}
		}, []string{suspectOtherCluster}},
		"an outage with a continuous index": {func(n *fakeNomad) { n.index, n.serviceIndex = 9000, 9000 }, nil},
	} {
		inBubble(t, name, func(t *testing.T) {
			nomad := newFake()
			for i := range count {
				nomad.run(running(fmt.Sprint("a", i), fmt.Sprint("s", i)))
			}
			o := follow(t, nomad, Options{})
			nomad.edit(func() {
				clear(nomad.allocations)
				clear(nomad.registrations)
				test.change(nomad)
				nomad.closeStreams()
			})
			o.expectAfter(time.Second, "")

			// What follows a suspicion is ordinary again.
			a := running("a", "web")
			nomad.run(a)
			o.expect("web:a")
			a.ClientStatus = "complete"
			nomad.putAllocation(a)
			nomad.deregister(registrationOf(a))
			o.expect("")
			if want := []int{count, 0, 1, 0}; !slices.Equal(o.sizes, want) || !slices.Equal(o.suspects, test.want) {
				t.Errorf("got sizes %v and suspicions %q, want %v and %q", o.sizes, o.suspects, want, test.want)
			}
		})
	}
}
