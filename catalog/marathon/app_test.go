package marathon

import (
	"fmt"
	"slices"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
)

func TestBothSourcesDescribeTheApp(t *testing.T) {
	app := appWith(`"ports":[10000,10001,10002],"container":{"docker":{"network":"BRIDGE","portMappings":[
		{"servicePort":10000,"name":"http"},{"protocol":"udp"},{}]}},"healthChecks":[{"protocol":"COMMAND","portIndex":0},
		{"protocol":"MESOS_HTTP","portIndex":2,"path":"/up","intervalSeconds":5,"timeoutSeconds":2},{"protocol":"TCP","portIndex":0}]`, "")
	var tree reader
	decoded, _ := decodeTree("marathon/", map[string][]byte{"marathon/web": []byte(app)}, nil)
	tree.apply(tree.replace(decoded))

	for _, got := range []*content{read(t, app), &tree.content} {
		for name, further := range map[string]bool{"web": false, "web-2": true} {
			want := &catalog.App{ID: "/web", Further: further, Ports: []catalog.AppPort{
				{Name: "http", ServicePort: 10000, Check: catalog.AppCheck{Protocol: "TCP"}},
				{ServicePort: 10001, UDP: true},
				{ServicePort: 10002, Check: catalog.AppCheck{Protocol: "MESOS_HTTP", Path: "/up", Interval: 5 * time.Second, Timeout: 2 * time.Second}},
			}}
			if diff := gocmp.Diff(want, got.services[name].App); diff != "" {
				t.Errorf("%s: %s", name, diff)
			}
		}
	}
}

func TestTheAppsOwnServiceReachesEveryPort(t *testing.T) {
	const firstUnmapped = `"networks":[{}],"container":{"portMappings":[{"containerPort":80},{"containerPort":81,"hostPort":0}]}`
	for _, c := range []struct {
		name, app string
		mode      catalog.AddressMode
		want      []string
	}{
		{"host", hostPorts, catalog.AddressAuto, []string{"agent:31000", "agent:31001"}},
		{"bridge", bridge, catalog.AddressDriver, []string{"agent:31000", "agent:31001"}},
		{"container", overlay, catalog.AddressAuto, []string{"192.0.2.1:80", "192.0.2.1:81"}},
		{"container by its host", overlay, catalog.AddressHost, []string{"agent:31000", "agent:31001"}},
		{"first port unmapped", firstUnmapped, catalog.AddressAuto, []string{"192.0.2.1:80", "192.0.2.1:81"}},
		{"first port unmapped, by its host", firstUnmapped, catalog.AddressHost, []string{"", "agent:31000"}},
		{"first port with no number", `"ipAddress":{"discovery":{"ports":[{},{"number":81}]}}`, catalog.AddressAuto, []string{"", "192.0.2.1:81"}},
	} {
		r := &reader{tracker: tracker{forceHost: c.mode == catalog.AddressHost}}
		instance := r.read(t, appWith(c.app, "")).services["web"].Instances[0]
		got := make([]string, len(c.want))
		for i := range got {
			demand := address.Demand{Port: address.Port{Label: fmt.Sprint("index.", i)}}
			if choice, err := address.Choose(&instance, address.Preference{Mode: c.mode}, demand); err == nil {
				got[i] = choice.String()
			}
		}
		if !slices.Equal(got, c.want) || instance.Unregistered || len(instance.Conditions) > 0 {
			t.Errorf("%s: the ports are %q, want %q of a serving instance: %+v", c.name, got, c.want, instance)
		}
	}
}
