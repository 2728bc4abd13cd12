package main

import (
	"slices"
	"testing"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/testutil/manualtest"
	"github.com/muster/muster/internal/testutil/schematest"
)

func TestSchema(t *testing.T) {
	notes := schematest.Notes{}
	for _, row := range manualtest.Read(t, "docs/reference/configuration.md").Rows {
		if row.Head[0] == "Key" {
			notes[row.Cells[0]] = schematest.Note{
				Description: row.Cells[slices.Index(row.Head, "Meaning")],
				Required:    row.Cells[slices.Index(row.Head, "Default")] == "required",
			}
		}
	}
	schema := schematest.Current[config.Config](t, "docs/schemas/muster.schema.json", "Muster's configuration file", notes)

	for _, example := range manualtest.Configurations(t) {
		if err := schema.Validate(example.Text); err != nil {
			t.Errorf("%s: %v", example.Place, err)
		}
	}
	gateway := func(keys string) string {
		return `gateways: [{name: edge, listeners: [{name: web, address: ":80"}], ` + keys + "}]"
	}
	route := func(keys string) string { return gateway("routes: [{name: r, service: api, path: /a, " + keys + "}]") }
	schema.Agree(t, func(document string) error { return loadConfiguration(t, document) }, map[string]bool{
		"{}":                                   true,
		"files: one.yaml":                      true,
		"consul: null":                         true,
		"verbosity: warn":                      true,
		"hold_time: 0":                         true,
		"dns_refresh: 1m30.5s":                 true,
		"envoy: {log_level: critical}":         true,
		gateway(`tcp_ports: [80, "90-99"]`):    true,
		gateway("dialects: haproxy-consul"):    true,
		route("priority: -5"):                  true,
		route("strip_prefix: /a"):              true,
		route("redirect_to_https: 8443"):       true,
		route("upstream_tls: skip_verify"):     true,
		route("header: {X-Version: 2}"):        true,
		"consul: {server: a}":                  false,
		"consul: 127.0.0.1":                    false,
		"verbosity: fatal":                     false,
		"hold_time: 15":                        false,
		"dns_refresh: soon":                    false,
		"insecure: maybe":                      false,
		"envoy: {concurrency: 65536}":          false,
		"gateways: [{listeners: {name: web}}]": false,
		"pools: [{members: [{source: file}]}]": false,
		gateway("dialects: [nginx]"):           false,
		gateway("patches: [{http: web}]"):      false,
		route("gateway: edge"):                 false,
		route("tcp_port: 0"):                   false,
		route("strip_prefix: a"):               false,
		route("upstream_tls: verify"):          false,
	})
}
