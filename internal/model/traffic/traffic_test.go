package traffic

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

var start = time.Unix(1_800_000_000, 0).UTC()

func seriesOf(requests uint64, latency time.Duration, steps ...int) (s Series) {
	for _, step := range steps {
		point := Point{Start: start.Add(time.Duration(step) * Step), Counts: Counts{Requests: requests}}
		point.Latency.Observe(latency, requests)
		s.Add(Series{Counts: point.Counts, LastRequest: point.Start, History: []Point{point}})
	}
	return s
}

func TestTheSnapshotsOfReplicasAddUp(t *testing.T) {
	web, edge := Caller{"sidecar", "web"}, Caller{"gateway", "edge"}
	failure := func(second int) Failure {
		at := start.Add(time.Duration(second) * time.Second)
		return Failure{FailureKey{Caller: edge, Cause: Timeout}, 2, at, at, []Sample{{At: at, Status: second}, {At: start}}}
	}
	first := Snapshot{
		Proxies:   []Proxy{{ID: "edge", Address: "10.0.0.1:1", Level: Basic}, {ID: "edge", Address: "10.0.0.2:1", Level: Basic}},
		Flows:     []Flow{{web, "", "api", seriesOf(90, time.Millisecond, 0, 2)}},
		Instances: []Instance{{"api", "10.0.0.9:80", seriesOf(1, 0, 0), Verdicts{InUse: 2}}},
		Failures:  []Failure{failure(1)},
	}
	second := Snapshot{
		Proxies:   []Proxy{{ID: "edge", Address: "10.0.0.2:2", Level: Basic, Reporting: true, Elsewhere: true}},
		Flows:     []Flow{{edge, "a", "api", seriesOf(5, time.Second, 1, 2)}, {web, "", "api", seriesOf(10, time.Second, 2)}},
		Instances: []Instance{{"api", "10.0.0.9:80", seriesOf(2, 0, 0), Verdicts{Ejected: 1}}},
		Failures:  []Failure{failure(9)},
	}
	sent, err := json.Marshal(second)
	var received Snapshot
	if err != nil || json.Unmarshal(sent, &received) != nil {
		t.Fatalf("%v in %s", err, sent)
	}
	all := Merge(first, received)

	if len(all.Proxies) != 2 || all.Proxies[0].Reporting || !all.Proxies[1].Reporting {
		t.Errorf("the proxies are %+v", all.Proxies)
	}
	if len(all.Edges()) != 2 || len(all.Routes()) != 1 || len(all.Services()) != 1 {
		t.Fatalf("the flows are %+v", all.Flows)
	}
	api := all.Services()[0]
	var chart []uint64
	for _, point := range api.Points(start.Add(3*Step + time.Second))[Retention/Step-5:] {
		chart = append(chart, point.Requests)
	}
	if diff := cmp.Diff([]uint64{0, 90, 5, 105, 0}, chart); diff != "" {
		t.Errorf("the chart (-want +got):\n%s", diff)
	}
	median, _ := api.Latency.Quantile(0.5)
	if slow, _ := api.Latency.Quantile(0.95); median > time.Millisecond || slow != 750*time.Millisecond {
		t.Errorf("the quantiles are %s and %s", median, slow)
	}
	if instance, _ := all.Instance("api", "10.0.0.9:80"); instance.Requests != 3 || instance.Verdicts != (Verdicts{InUse: 2, Ejected: 1}) {
		t.Errorf("the instance is %+v", instance)
	}
	if _, known := all.Instance("db", "10.0.0.9:80"); known {
		t.Error("another service's instance at that address is known")
	}
	if f := all.Failures[0]; len(all.Failures) != 1 || f.Count != 4 || len(f.Samples) != MaxSamples || f.Samples[0].Status != 9 || f.Samples[1].Status != 1 {
		t.Errorf("the failures are %+v", all.Failures)
	}
	if history := first.Flows[0].History; len(history) != 2 || history[1].Requests != 90 {
		t.Errorf("an argument has become %+v", history)
	}
}
