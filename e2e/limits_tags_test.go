package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/testutil/marathontest"
)

func TestLimitsOfTags(t *testing.T) {
	besideOthers(t)
	tagged := func(t *testing.T, tags string) rig.Command {
		t.Helper()
		return checkCatalog(t, "services: [{name: api, instances: [{address: 10.0.0.1, port: 80, tags: ["+tags+"]}]}]", "--gateway=edge=:8080", "--dialect=traefik,fabio")
	}
	labelled := func(t *testing.T, ports int, labels map[string]string) rig.Command {
		t.Helper()
		app := marathontest.App{ID: "/api", Labels: labels, Tasks: []marathontest.Task{{ID: "api-1", Host: "10.0.0.1"}}}
		for i := range ports {
			app.Ports, app.Tasks[0].Ports = append(app.Ports, marathontest.Port{ServicePort: 10000 + i}), append(app.Tasks[0].Ports, 20000+i)
		}
		marathon := marathontest.Start(t, marathontest.Options{})
		marathon.SetApps(app)
		return rig.Muster("check", "--fail-on=error", "--marathon", marathon.URL, "--gateway=edge=:8080", "--dialect=marathon-lb")
	}
	tryLimits(t, map[string]limitTrial{
		"tags": {limit: 4096, refusal: "4097 tags, and the limit is 4096", command: func(t *testing.T, count int) rig.Command {
			return tagged(t, numbered(count, "key-#=value,"))
		}},
		"one tag": {limit: 64 * kib, refusal: "longer than the limit of 64 KiB", command: func(t *testing.T, size int) rig.Command {
			return tagged(t, padded("key=", size))
		}},
		"the most tags of the greatest length": {4096, "the limit is 4096", rig.Cap{MiB: 3072, CPU: 2 * time.Minute}, func(t *testing.T, count int) rig.Command {
			labels := map[string]string{}
			for i := range count {
				labels[fmt.Sprintf("key-%04d", i)] = padded("", 64*kib-len("key-0000="))
			}
			return labelled(t, 1, labels)
		}},
		"Traefik's tags": {limit: 2048, refusal: "more than 2048 such tags", command: func(t *testing.T, count int) rig.Command {
			return tagged(t, numbered(count-2, "traefik.http.middlewares.m#.compress=true,")+"traefik.enable=true, 'traefik.http.routers.r.rule=Host(`a.test`)'")
		}},
		"Fabio's sources": {limit: 256, refusal: "more than 256 sources", command: func(t *testing.T, count int) rig.Command {
			return tagged(t, numbered(count, "urlprefix-a.test/#,"))
		}},
		"one of Fabio's sources": {limit: 1024, refusal: "longer than 1024 bytes", command: func(t *testing.T, size int) rig.Command {
			return tagged(t, "urlprefix-"+padded("a.test/", size))
		}},
		"marathon-lb's ports": {limit: 256, refusal: "more than 256 ports", command: func(t *testing.T, count int) rig.Command {
			return labelled(t, count, map[string]string{"HAPROXY_GROUP": "external"})
		}},
		"marathon-lb's labels": {limit: 1024, refusal: "more than 1024 such labels", command: func(t *testing.T, count int) rig.Command {
			labels, kinds := map[string]string{"HAPROXY_GROUP": "external"}, []string{"GROUP=external", "ENABLED=true", "MODE=tcp", "BALANCE=roundrobin"}
			for i := range count - 1 {
				key, value, _ := strings.Cut(kinds[i%len(kinds)], "=")
				labels[fmt.Sprintf("HAPROXY_%d_%s", i/len(kinds), key)] = value
			}
			return labelled(t, 256, labels)
		}},
		"one of marathon-lb's labels": {limit: 32 * kib, refusal: "longer than 32768 bytes", command: func(t *testing.T, size int) rig.Command {
			return labelled(t, 1, map[string]string{"HAPROXY_GROUP": "external", "HAPROXY_DEPLOYMENT_GROUP": padded("", size-len("HAPROXY_DEPLOYMENT_GROUP="))})
		}},
	})
}
