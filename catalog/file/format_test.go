package file

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/muster/muster/catalog"
)

func combined(t *testing.T, texts ...string) catalog.Update {
	t.Helper()
	var documents []*document
	for _, text := range texts {
		doc, err := parse("f", []byte(text))
		if err != nil {
			t.Fatal(err)
		}
		documents = append(documents, doc)
	}
	return combine(documents)
}

func TestEveryFieldIsMapped(t *testing.T) {
	got := combined(t, `nodes: [{name: n1, address: 10.0.0.1, meta: {cores: 2}}]
services:
  - name: shop/cart
    tags: [shared]
    instances:
      - {node: n1, port: 80, tags: [own], health: Warning}
      - {id: b, address: 10.0.0.2, port: 31000, driver: {address: 172.17.0.2, port: 80}}
  - {name: a/b, namespace: ops, tags: [idle]}`)

	node := catalog.Node{Name: "n1", Address: "10.0.0.1", Meta: map[string]string{"cores": "2"}}
	onNode, driver := catalog.Address{Port: 80}, catalog.Address{Host: "172.17.0.2", Port: 80}
	want := catalog.Update{Complete: true, Nodes: []catalog.Node{node}, Services: []catalog.Service{
		{Name: catalog.ServiceName{Namespace: "shop", Name: "cart"}, Instances: []catalog.Instance{{
			ID: "n1:80", Node: node, Address: onNode, Host: &onNode, Tags: []string{"shared", "own"}, Origin: "f:6",
			Conditions: []catalog.Condition{{Health: catalog.Warning, Reason: "the file gives its health as warning", OwnCheck: true}},
		}, {
			ID: "b", Address: driver, Driver: &driver, Host: &catalog.Address{Host: "10.0.0.2", Port: 31000}, Tags: []string{"shared"}, Origin: "f:7",
		}}},
		{Name: catalog.ServiceName{Namespace: "ops", Name: "a/b"}, Tags: []string{"idle"}},
	}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestListingsOfOneServiceAddUp(t *testing.T) {
	update := combined(t,
		"services: {name: api, tags: x, instances: {node: n1}}",
		"services: [{name: api, tags: y, instances: {node: n1}}, {name: default/api, tags: all}]",
		"nodes: {name: n1, address: 10.0.0.1}")
	api := update.Services[0]
	parts := []string{fmt.Sprint(len(update.Services), api.Tags)}
	for _, i := range api.Instances {
		parts = append(parts, fmt.Sprint(i.Node.Address, i.Tags))
	}
	if got, want := strings.Join(parts, " "), "1 [all] 10.0.0.1[x] 10.0.0.1[y]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestMistakesAboutNodesAreProblems(t *testing.T) {
	update := combined(t,
		"nodes: [{name: n1, address: 10.0.0.1}, {name: n1, address: 10.0.0.1}]",
		"nodes: {name: n1, address: 10.0.0.2}\nservices: {name: api, instances: [{node: n2}, {node: n3, address: 10.0.0.3}]}")
	for want, got := range map[string][]catalog.Problem{
		`already listed with address "10.0.0.1"`: update.Problems,
		`its node "n2" is not listed`:            update.Services[0].Problems,
	} {
		if len(got) != 1 || !strings.Contains(got[0].Cause, want) {
			t.Errorf("problems are %v, want %s", got, want)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	const instance = "services:\n- name: api\n  instances:\n  - "
	for text, want := range map[string]string{
		"":                              `f: the file is empty: write "services: []"`,
		"services:":                     "f:1: the file lists neither services nor nodes",
		"service: []":                   `f:1: unknown key "service": did you mean "services"?`,
		"nodes:\n- address: a":          "f:2: nodes[0]: the node has no name",
		"services:\n- name: shop/":      "f:2: services[0]: the service has no name",
		instance + "port: 80":           "f:4: services[0].instances[0]: the instance needs an address",
		instance + "driver: {port: 80}": "f:4: services[0].instances[0].driver: the driver pair has no address",
		instance + "health: fine":       `f:4: services[0].instances[0].health: "fine" is not a health state`,
	} {
		if _, err := parse("f", []byte(text)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}
