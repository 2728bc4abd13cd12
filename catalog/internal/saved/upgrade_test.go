package saved

import (
	"testing"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/mesh"
)

func TestWhatWasSavedAsTextGetsItsType(t *testing.T) {
	member := func(reason string) catalog.Instance {
		return catalog.Instance{Conditions: []catalog.Condition{{Reason: `check "http" is critical`}, {Reason: reason}}}
	}
	held := catalog.Service{
		Instances: []catalog.Instance{member("it is no longer kept as a last resort")},
		Proxies:   []catalog.Proxy{{Instance: member("it has left its catalog, and its removal is held")}},
	}
	access := &mesh.Access{Problems: []catalog.Problem{{Subject: "Connect CA"}, {Subject: "intentions"}}}
	(&State{Sources: []Source{{}, {Holds: []Hold{{Service: held}}, Access: access}}}).Upgrade()
	if got := held.Instances[0].Conditions; got[0].Kind != 0 || got[1].Kind != catalog.ConditionExpired {
		t.Errorf("the instance has %+v", got)
	}
	if got := held.Proxies[0].Conditions; got[1].Kind != catalog.ConditionHeld {
		t.Errorf("the proxy has %+v", got)
	}
	if got := access.Problems; got[0].About.Kind != "" || got[1].About.Kind != catalog.SubjectIntentions {
		t.Errorf("the problems are %+v", got)
	}
}
