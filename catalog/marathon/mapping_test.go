package marathon

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"

	"github.com/muster/muster/catalog"
)

const (
	onePort   = `"portDefinitions":[{"port":10000}]`
	hostPorts = `"portDefinitions":[{"port":10000,"name":"http"},{"port":10001,"name":"admin"}]`
	mappings  = `"portMappings":[{"containerPort":80,"hostPort":0,"servicePort":10000,"name":"http"},{"containerPort":81,"hostPort":31001,"servicePort":10001,"name":"admin"}]`
	bridge    = `"networks":[{"mode":"container/bridge"}],"container":{` + mappings + `}`
	overlay   = `"networks":[{"mode":"container"}],"container":{` + mappings + `}`

	onAgent = "web=[agent:31000] web-admin=[agent:31001]"
	onIP    = "web=[192.0.2.1:80] web-admin=[192.0.2.1:81]"
)

// pairCases give what is served by default, and with the host forced where that differs.
var pairCases = []struct{ name, app, task, want, forced, cause string }{
	{name: "host", app: `"networks":[{"mode":"host"}],` + hostPorts, want: onAgent},
	{name: "oldest shape, with no labels", app: `"ports":[10000,10001],"container":null,"labels":null`, want: "web=[agent:31000] web-1=[agent:31001]"},
	{name: "no declared ports and an empty list of networks", app: `"networks":[]`, want: "web=[agent:31000] web-1=[agent:31001]"},
	{name: "docker HOST outranks ipAddress and mappings", app: `"ipAddress":{},"container":{"docker":{"network":"HOST",` + mappings + `}},` + onePort, want: "web=[agent:31000]"},
	{name: "bridge", app: bridge, want: onAgent},
	{name: "docker BRIDGE ignores port definitions", app: `"container":{"docker":{"network":"BRIDGE",` + mappings + `}},` + onePort, want: onAgent},
	{name: "container", app: overlay, want: onIP, forced: onAgent},
	{name: "network with no mode", app: `"networks":[{"name":"dcos"}],"container":{` + mappings + `}`, want: onIP, forced: onAgent},
	{name: "docker USER", app: `"container":{"docker":{"network":"USER",` + mappings + `}}`, want: onIP, forced: onAgent},
	{name: "discovery ports", app: `"ipAddress":{"discovery":{"ports":[{"number":80},{"number":81,"name":"admin"}]}}`, want: onIP, forced: "web=[] web-admin=[]"},
	{name: "empty ipAddress never falls back on a service or host port", app: `"ipAddress":{},` + onePort, want: "web=[]"},
	{
		name: "mappings with and without a host port",
		app:  `"networks":[{}],"container":{"portMappings":[{"containerPort":80},{"containerPort":53,"hostPort":0,"protocol":"udp"},{"containerPort":0,"hostPort":0}]}`,
		want: "web=[192.0.2.1:80] web-2=[192.0.2.1:31001]", forced: "web=[] web-2=[agent:31001]",
	},
	{name: "first TCP port", app: `"portDefinitions":[{"protocol":"udp"},{"protocol":"udp,tcp"}]`, want: "web=[agent:31001]"},

	{name: "port by index", app: overlay + `,"labels":{"muster.port_index":"1"}`, want: "web=[192.0.2.1:81] web-http=[192.0.2.1:80]", forced: "web=[agent:31001] web-http=[agent:31000]"},
	{name: "port by name", app: bridge + `,"labels":{"muster.port":"admin"}`, want: "web=[agent:31001] web-http=[agent:31000]"},
	{name: "port by index key", app: bridge + `,"labels":{"Muster.Port":" index.1 "}`, want: "web=[agent:31001] web-http=[agent:31000]"},
	{name: "container port on a bridge", app: bridge + `,"labels":{"muster.port":"81"}`, want: "web=[agent:31001] web-http=[agent:31000]"},
	{name: "host port of a container", app: overlay + `,"labels":{"muster.port":"31001"}`, want: "web=[192.0.2.1:81] web-http=[192.0.2.1:80]", forced: "web=[agent:31001] web-http=[agent:31000]"},
	{name: "service port", app: hostPorts + `,"labels":{"muster.port":"10001"}`, want: "web=[agent:31001] web-http=[agent:31000]"},
	{name: "undeclared port on the host", app: onePort + `,"labels":{"muster.port":"9000"}`, want: "web=[agent:9000] web-0=[agent:31000]"},
	{name: "undeclared port of a container", app: `"ipAddress":{},"labels":{"muster.port":"9000"}`, want: "web=[192.0.2.1:9000]", forced: "web=[]"},
	{name: "undeclared port on a bridge", app: bridge + `,"labels":{"muster.port":"9000"}`, want: "web=[] web-admin=[agent:31001] web-http=[agent:31000]", cause: "port 9000 is not mapped to the host"},
	{name: "unknown port name", app: bridge + `,"labels":{"muster.port":"htp"}`, want: "web=[] web-admin=[agent:31001]", cause: `muster.port="htp" picks none of the app's TCP ports, which are: 0 http, 1 admin`},
	{name: "port above 65535", app: onePort + `,"labels":{"muster.port":"65616"}`, want: "web=[]", cause: `muster.port="65616" picks none`},
	{name: "port index out of range", app: onePort + `,"labels":{"muster.port_index":"1"}`, want: "web=[]", cause: `muster.port_index="1" picks none`},
	{name: "two port labels", app: onePort + `,"labels":{"muster.port_index":"0","muster.port":"80"}`, want: "web=[]", cause: "both pick the port"},
	{name: "port label on a port", app: `"portDefinitions":[{"labels":{"muster.port":"80"}}]`, want: "web=[agent:31000]", cause: "mean nothing on a port"},

	{name: "IPv6 by index", app: overlay + `,"labels":{"muster.ip_index":"1"}`, want: "web=[[2001:db8::1]:80] web-admin=[[2001:db8::1]:81]", forced: onAgent},
	{name: "IP index one past the end", app: overlay + `,"labels":{"muster.ip_index":"2"}`, want: "web=[] web-admin=[]", forced: onAgent, cause: "muster.ip_index=2 is out of range"},
	{name: "negative IP index", app: overlay + `,"labels":{"muster.ip_index":"-1"}`, want: "web=[] web-admin=[]", cause: "is not an index"},
	{name: "label forces the host", app: overlay + `,"labels":{"muster.address_mode":"host"}`, want: onAgent},
	{name: "label overrules the operator", app: overlay + `,"labels":{"muster.address_mode":"driver"}`, want: onIP},
	{name: "a bridge has no driver pair", app: bridge + `,"labels":{"muster.address_mode":"driver"}`, want: "web=[] web-admin=[]"},

	{name: "no IP", app: overlay, task: `"ipAddresses":null`, want: "web=[] web-admin=[]", forced: onAgent, cause: "the task has no IP address"},
	{name: "blank IP", app: overlay, task: `"ipAddresses":[{"ipAddress":""}]`, want: "web=[] web-admin=[]", forced: onAgent, cause: `address "" is not an IP`},
	{name: "no host", app: onePort, task: `"host":""`, want: "web=[]", cause: `field "host" is missing`},
	{name: "old task with fewer ports", app: bridge, task: `"ports":[31000]`, want: "web=[agent:31000] web-admin=[]", cause: `app /web, port admin: task "t1" gets no traffic: port index 1 is out of range`},
	{name: "task port above 65535", app: onePort, task: `"ports":[65616]`, want: "web=[]", cause: "65616"},
	{name: "container port above 65535", app: `"ipAddress":{"discovery":{"ports":[{"number":65616}]}}`, want: "web=[]", cause: "no container port"},
	{name: "a staging task needs no address", app: overlay, task: `"state":"TASK_STAGING","ports":[],"ipAddresses":[]`, want: "web=[] web-admin=[]"},
}

func TestAddressAndPortAreAPair(t *testing.T) {
	for _, c := range pairCases {
		t.Run(c.name, func(t *testing.T) {
			app := appWith(c.app, c.task)
			read(t, app).check(t, c.want, c.cause)
			forced := (&reader{tracker: tracker{forceHost: true}}).read(t, app)
			if got, want := forced.serving(catalog.AddressHost), cmp.Or(c.forced, c.want); got != want {
				t.Errorf("with the host forced, serving %s, want %s", got, want)
			}
		})
	}
}

func TestATaskIsMappedWhole(t *testing.T) {
	fields := `"labels":{"muster.host":"web.test","muster.ip_index":"0","muster.port":"http","owner":"a=b"},` +
		`"version":"2020-01-02T00:00:00Z","versionInfo":{"lastConfigChangeAt":"1970-01-01T00:00:07.5Z"},`
	host, driver := catalog.Address{Host: "agent", Port: 31000}, catalog.Address{Host: "192.0.2.1", Port: 80}
	http, admin := catalog.NamedPort{Host: host, DriverPort: 80}, catalog.NamedPort{Host: catalog.Address{Host: "agent", Port: 31001}, DriverPort: 81}
	want := catalog.Service{
		Name: catalog.ServiceName{Namespace: "default", Name: "web"},
		Tags: []string{"muster.host=web.test", "owner=a=b"},
		App:  &catalog.App{ID: "/web", Ports: []catalog.AppPort{{Name: "http", ServicePort: 10000}, {Name: "admin", ServicePort: 10001}}},
		Instances: []catalog.Instance{{
			ID: "t1", Node: catalog.Node{Name: "agent", Address: "agent"}, Address: driver, Host: &host, Driver: &driver,
			DriverIPs:  []string{"192.0.2.1", "2001:db8::1"},
			NamedPorts: map[string]catalog.NamedPort{"http": http, "index.0": http, "admin": admin, "index.1": admin},
			Sequence:   7500, Origin: "app /web",
		}},
	}
	got := read(t, appWith(fields+overlay, ""))
	if diff := gocmp.Diff(want, got.services["web"]); diff != "" {
		t.Error(diff)
	}
	if id := got.services["web-admin"].Instances[0].ID; id != "t1:admin" {
		t.Errorf("the further port's instance is %q, want t1:admin", id)
	}
}

func TestAnAppWithNoTaskKeepsItsTags(t *testing.T) {
	got := read(t, `{"id":"/shop/web","labels":{"muster.host":"shop.test"}}`).services["shop-web"].Tags
	if want := []string{"muster.host=shop.test"}; !slices.Equal(got, want) {
		t.Errorf("the tags are %q, want %q", got, want)
	}
}

func TestAFurtherPortInheritsOnlyWhatIsSafe(t *testing.T) {
	got := read(t, `{"id":"/web","labels":{
		"muster.host":"a.test","muster.route.b.path":"/b","muster.tcp_port":"5432","muster.sidecar.port":"21000","muster.upstream.db":"5432",
		"muster.protocol":"grpc","muster.check.path":"/up","traefik.frontend.rule":"Host:a.test","HAPROXY_0_VHOST":"a.test",
		"muster.enable":"false","muster.gateway":"private","muster.allow":"api","muster.alow":"api","muster.weight":"2"},
		"portDefinitions":[{"labels":{"muster.path":"/main"}},{"name":"admin","labels":{"muster.weight":"3"}}]}`)
	want := []string{"muster.allow=api", "muster.alow=api", "muster.enable=false", "muster.gateway=private", "muster.weight=2", "muster.weight=3"}
	if tags := got.services["web-admin"].Tags; !slices.Equal(tags, want) {
		t.Errorf("the further port has %q, want %q", tags, want)
	}
	if tags := got.services["web"].Tags; len(tags) != 15 || tags[14] != "muster.path=/main" {
		t.Errorf("the main port has %q, want all of the app's and then its own", tags)
	}
}

func TestCollidingNamesAreToldApart(t *testing.T) {
	app := func(id, ports string) string {
		return strings.Replace(appWith(ports, `"host":"`+strings.ReplaceAll(id[1:], "/", ".")+`"`), "/web", id, 1)
	}
	apps := []string{app("/a/b", hostPorts), app("/a-b", hostPorts), app("/a/b/admin", onePort)}
	// The suffixes are part of the interface: users' tags may name these services.
	const want = "a-b=[a-b:31000] a-b-8d7da7=[a.b:31000] a-b-8d7da7-admin=[a.b:31001] a-b-admin=[a.b.admin:31000] a-b-admin-0fedbe=[a-b:31001]"
	for range 2 {
		got := read(t, apps...)
		got.check(t, want, "app /a/b: the name a-b belongs to app /a-b, so this service is named a-b-8d7da7")
		got.check(t, want, "app /a-b, port admin: the name a-b-admin belongs to app /a/b/admin")
		slices.Reverse(apps)
	}
}

func TestMalformedPartsHarmOnlyThemselves(t *testing.T) {
	var r reader
	const other = `{"id":"/other","tasks":[null,{"id":"bad","ports":"31000"},{"id":"ok","host":"agent","ports":[1],"state":"TASK_RUNNING"}]}`
	r.read(t, appWith(onePort+`,"labels":7`, ""), other).check(t, "other=[agent:1]", `app /web: its definition cannot be read: field "labels" has the wrong type`)
	r.read(t, appWith(onePort, ""), other).check(t, "other=[agent:1] web=[agent:31000]", `task "bad" cannot be used: field "ports" has the wrong type`)
	r.read(t, appWith(`"portDefinitions":{}`, `"ports":[31005,31006]`)).check(t, "web=[agent:31005]", `field "portDefinitions" has the wrong type`)
	r.read(t, "null", `{"id":"/new"}`).check(t, "new=[] web=[agent:31005]", "an entry has no ID")
	r.read(t).check(t, "", "")
}

func TestOnlyChangedServicesAreReported(t *testing.T) {
	var r reader
	const first, second = `{"id":"1","host":"a","ports":[1]}`, `{"id":"2","host":"a","ports":[2]}`
	r.read(t, appWith(onePort, ""), `{"id":"/gone"}`, `{"id":"/same","tasks":[`+first+`,`+second+`]}`)
	apps, err := decodeApps([]byte(answerOf(`{"id":"/same","tasks":[`+second+`,`+first+`]}`, appWith(onePort, `"ports":[1]`))))
	if err != nil {
		t.Fatal(err)
	}
	update := r.replace(apps)
	if update.Complete || len(update.Services) != 1 || update.Services[0].Name.Name != "web" || len(update.Removed) != 1 || update.Removed[0].Name != "gone" {
		t.Errorf("the update is %+v, want web changed and gone removed", update)
	}
}
