package rig

import (
	"net/http"
	"net/url"
	"testing"
)

// Prometheus is a running Prometheus server.
type Prometheus struct{ address string }

// Series is one result of a query.
type Series struct {
	Labels map[string]string `json:"metric"`
	// Sample has the time, and the value as text.
	Sample [2]any `json:"value"`
}

// StartPrometheus starts one with a configuration whose targets must be on loopback.
func StartPrometheus(tb testing.TB, config string) Prometheus {
	tb.Helper()
	p := Prometheus{Local(FreePort(tb))}
	Command{Path: Program("prometheus"), Args: []string{
		"--config.file", WriteFile(tb, "prometheus.yml", config), "--storage.tsdb.path", tb.TempDir(), "--web.listen-address", p.address,
	}}.Start(tb)
	Request{To: p.address, Path: "/-/ready"}.AwaitStatus(tb, http.StatusOK)
	return p
}

// Query evaluates an expression now, and ends the test if it is not valid.
func (p Prometheus) Query(tb testing.TB, expression string) []Series {
	tb.Helper()
	response := Request{To: p.address, Path: "/api/v1/query?query=" + url.QueryEscape(expression)}.Expect(tb, http.StatusOK)
	return Decode[struct{ Data struct{ Result []Series } }](tb, response.Body).Data.Result
}
