package admin

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/inspect/monitor"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/traffic"
	"github.com/muster/muster/internal/netaddr"
)

// reporter is a replica whose proxies have sent some requests to the one instance of api.
type reporter struct {
	Inspector
	counts      traffic.Counts
	state       explain.State
	unconnected []string
}

func (r reporter) Traffic(context.Context, traffic.Query) (Traffic, error) {
	return Traffic{Snapshot: traffic.Snapshot{Flows: []traffic.Flow{{Service: "api", Series: traffic.Series{Counts: r.counts}}}}}, nil
}

func (r reporter) Endpoints(context.Context, string) ([]Endpoint, error) {
	seen := &explain.Traffic{Requests: r.counts.Requests, Errors: r.counts.Errors}
	return []Endpoint{{Service: "api", ID: "api-1", Health: catalog.Passing, Traffic: seen, Envoy: explain.Verdict{State: r.state}}}, nil
}

func (r reporter) Explain(context.Context, explain.Question) (*explain.Answer, error) {
	return &explain.Answer{State: r.state, Summary: "It is " + string(r.state) + "."}, nil
}

func (reporter) Digests(context.Context) ([]Digest, error) { return nil, nil }

// Status has the replica take each sidecar that it lacks for absent.
func (r reporter) Status(context.Context) (status Status, _ error) {
	for _, name := range r.unconnected {
		status.Problems = append(status.Problems, catalog.Problem{Subject: name, Kind: catalog.ProblemSidecarAbsent})
	}
	return status, nil
}

func (r reporter) Unconnected(ctx context.Context) (all []monitor.Unconnected, _ error) {
	status, err := r.Status(ctx)
	for _, p := range status.Problems {
		all = append(all, monitor.Unconnected{Problem: p, Expected: true})
	}
	return all, err
}

func startReplicas(t *testing.T, reporters ...reporter) (r Replicas, servers []*httptest.Server) {
	t.Helper()
	for _, each := range reporters {
		server := httptest.NewServer(NewHandler(Options{Inspector: each, Page: http.NotFoundHandler(), Metrics: http.NotFoundHandler()}))
		t.Cleanup(server.Close)
		var address netaddr.Address
		if err := address.UnmarshalText([]byte(server.Listener.Addr().String())); err != nil {
			t.Fatal(err)
		}
		r.Addresses, servers = append(r.Addresses, address), append(servers, server)
	}
	return r, servers
}

func TestTheReportsOfReplicasAreJoined(t *testing.T) {
	replicas, servers := startReplicas(t,
		reporter{counts: traffic.Counts{Requests: 7}, state: explain.StateOK, unconnected: []string{"elsewhere", "nowhere"}},
		reporter{counts: traffic.Counts{Requests: 3, Errors: 3}, state: explain.StateFailing, unconnected: []string{"nowhere"}})
	all, err := replicas.Traffic(t.Context(), traffic.Query{})
	if err != nil || len(all.Flows) != 1 || all.Flows[0].Requests != 10 || all.Flows[0].Errors != 3 {
		t.Errorf("the traffic is %+v, %v", all, err)
	}
	endpoints, _, err := replicas.Endpoints(t.Context(), "")
	if err != nil || *endpoints[0].Traffic != (explain.Traffic{Requests: 10, Errors: 3}) || endpoints[0].Envoy.State != explain.StateDegraded {
		t.Errorf("the endpoints are %+v, %v", endpoints, err)
	}
	answer, err := replicas.Explain(t.Context(), explain.Question{})
	if err != nil || answer.State != explain.StateFailing || !strings.Contains(fmt.Sprint(answer.Notes), replicas.Addresses[0].String()+" says: It is ok.") {
		t.Errorf("the answer is %+v, %v", answer, err)
	}
	status, err := MergeStatus(t.Context(), replicas.Addresses, "")
	if err != nil || len(status.Problems) != 1 || status.Problems[0].Subject != "nowhere" {
		t.Errorf("the problems are %+v, %v", status.Problems, err)
	}

	servers[1].Close()
	all, err = replicas.Traffic(t.Context(), traffic.Query{})
	if err != nil || all.Flows[0].Requests != 7 || !strings.Contains(all.Coverage(), replicas.Addresses[1].String()+" are left out") {
		t.Errorf("with one replica down, the traffic is %+v, %v", all, err)
	}
}
