package consul

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestEnvoyVersion(t *testing.T) {
	for name, test := range map[string]struct{ token, agent, want, wantError string }{
		"the first listed":   {token: "secret", agent: `{"xDS": {"SupportedProxies": {"envoy": ["1.39.1", "1.38.4"]}}}`, want: "1.39.1"},
		"no list":            {token: "secret", agent: `{"Config": {"Version": "1.7.3"}}`},
		"gRPC is turned off": {token: "secret", agent: `{"xDS": null}`},
		"no right":           {token: "other", wantError: "answered 403"},
		"not Consul":         {token: "secret", agent: "<html>", wantError: "cannot read"},
	} {
		t.Run(name, func(t *testing.T) {
			agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path != "/v1/agent/self" || r.Header.Get("X-Consul-Token") != "secret" {
					w.WriteHeader(http.StatusForbidden)
				}
				_, _ = io.WriteString(w, test.agent)
			}))
			defer agent.Close()
			opened, err := New(Options{Address: agent.URL, Token: test.token})
			if err != nil {
				t.Fatal(err)
			}
			got, err := opened.(source).EnvoyVersion(t.Context())
			if got != test.want || (err != nil) != (test.wantError != "") || err != nil && !strings.Contains(err.Error(), test.wantError) {
				t.Errorf("got %q and %v, want %q and %q", got, err, test.want, test.wantError)
			}
		})
	}
}
