package explain

import "testing"

func TestTheVerdictsOfReplicasAreJoined(t *testing.T) {
	half, all := Failed{10, 5, "it is slow"}.verdict(), Failed{Requests: 4, Errors: 4}.verdict()
	fine, unknown := Verdict{State: StateOK, Usable: true, Reason: "takes requests"}, Verdict{State: StateUnknown}
	for want, verdicts := range map[string][]Verdict{
		"degraded: failed 9 of its last 14 requests: it is slow":                            {half, all},
		"failing: failed its last 8 requests":                                               {all, unknown, all},
		"degraded: failed its last 8 requests, at some replicas' proxies":                   {all, fine, all},
		"degraded: failed 5 of its last 10 requests: it is slow, at some replicas' proxies": {fine, half, fine},
		"ok: takes requests": {unknown, fine, fine},
	} {
		var joined Verdict
		for _, v := range verdicts {
			joined = joined.Join(v)
		}
		if got := string(joined.State) + ": " + joined.Reason; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
