package e2e

import (
	"fmt"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/muster/muster/e2e/internal/rig"
)

const pagedJob = `
job %[1]q {
  group "main" {
    count = %[2]d
    network {
      port "http" {}
    }
    service {
      name     = %[1]q
      provider = "nomad"
      port     = "http"
    }
    task "main" {
      driver = "mock_driver"
      config { run_for = "1h" }
    }
  }
}
`

// Nomad repeats a page only up to 1.10.1: set NOMAD_VERSION to see that.
func TestNomadsListsAreReadWholeWhenIndexesDifferInLength(t *testing.T) {
	t.Parallel()
	nomad := rig.StartNomad(t, rig.NomadOptions{})
	runAfter := func(index uint64, job string, count int) {
		for reached := uint64(0); reached < index; {
			written, _, err := nomad.API.Variables().Create(&api.Variable{Path: "index", Items: api.VariableItems{"after": fmt.Sprint(reached)}}, nil)
			rig.Check(t, err)
			reached = written.ModifyIndex
		}
		nomad.Run(t, fmt.Sprintf(pagedJob, job, count), "")
		rig.Await(t, "the registrations of "+job, func() error {
			registered, _, err := nomad.API.Services().Get(job, nil)
			if err == nil && len(registered) != count {
				err = fmt.Errorf("there are %d", len(registered))
			}
			return err
		})
	}
	// As text, the older index is the greater.
	runAfter(50, "older", 1)
	runAfter(100, "newer", 4)

	// Pages of two stand in for thousands of allocations.
	smallPages := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(&url.URL{Scheme: "http", Host: nomad.Addr})
		r.Out.URL.RawQuery = strings.Replace(r.Out.URL.RawQuery, "per_page=2000", "per_page=2", 1)
	}})
	t.Cleanup(smallPages.Close)
	listed := rig.Muster("endpoints", "--nomad", smallPages.URL).Output(t)
	if got := strings.Count(listed, "_nomad-task-"); got != 5 {
		t.Errorf("%d instances are listed, want 5:\n%s", got, listed)
	}
}
