package nomad

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
)

func TestAListIsReadWholeWhereverItsTokensLead(t *testing.T) {
	const total = 2*pageSize + 500
	for name, test := range map[string]struct {
		createIndex func(i int) int
		// vanishes is removed once the first page has been read.
		vanishes string
		requests int
	}{
		"indexes of one length":                                 {createIndex: func(i int) int { return 10_000 + i }, requests: 3},
		"one much older allocation, and so the same page again": {createIndex: func(i int) int { return min(i, 1)*10_000 + 90 + i }, requests: 3},
		"some older ones, and so pages that overlap":            {createIndex: func(i int) int { return 1_000 + 10*i }, requests: 3},
		"the next page's first is collected, and the rest would be skipped": {
			createIndex: func(i int) int { return 9_999 - pageSize + i }, vanishes: strconv.Itoa(pageSize), requests: 3,
		},
	} {
		t.Run(name, func(t *testing.T) {
			nomad := newFake()
			for i := range total {
				nomad.allocations[strconv.Itoa(i)] = wireAllocation{ID: fmt.Sprintf("a%05d", i), Namespace: "default", CreateIndex: uint64(test.createIndex(i))}
			}
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				nomad.ServeHTTP(w, r)
				nomad.edit(func() { delete(nomad.allocations, test.vanishes) })
			}))
			defer server.Close()
			c, err := newClient(Options{Address: server.URL})
			if err != nil {
				t.Fatal(err)
			}
			defer c.servers.CloseIdleConnections()

			listed, err := list[wireAllocation](t.Context(), c, request{path: "/v1/allocations?resources=true", namespace: allNamespaces})
			requests, distinct := nomad.takeRequests("allocations"), map[string]bool{}
			for _, a := range listed.items {
				distinct[a.ID] = true
			}
			if want := len(nomad.allocations); err != nil || len(listed.items) != want || len(distinct) != want || len(requests) != test.requests {
				t.Errorf("got %d allocations, %d distinct, in %d requests, and %v; want %d in %d", len(listed.items), len(distinct), len(requests), err, want, test.requests)
			}
		})
	}
}
