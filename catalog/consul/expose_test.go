package consul

import (
	"fmt"
	"testing"
)

func TestExposedChecks(t *testing.T) {
	const passed, unknown = "is passed to local_service_port", "does not say to which port"
	for _, test := range []struct{ check, want, problem string }{
		{`"Type":"http","ExposedPort":30000,"Output":"HTTP GET http://10.0.0.1:30000/up?full=1: 200 OK Output: http://a:1/b: "`, "[{/up 30000 80 http true}]", passed},
		{`"Type":"http","ExposedPort":30000`, "[{ 30000 80 http true}]", passed},
		{`"Type":"http","Output":"Get \"http://[::1]:21501/a%20b\": dial tcp: refused"`, "[{/a%20b 21501 80 http true}]", passed},
		{`"Type":"http","Output":"Get http://a:21500: dial tcp: refused"`, "[{/ 21500 80 http true}]", passed},
		{`"Type":"grpc","ExposedPort":21500`, "[{/grpc.health.v1.Health/Check 21500 80 http2 true}]", passed},
		{`"Type":"http","Output":"HTTP GET http://10.0.0.1:80/up: 200 OK"`, "[]", unknown},
		{`"Type":"http"`, "[]", unknown},
		{`"Type":"ttl","Output":"HTTP GET http://10.0.0.1:21500/up: 200 OK"`, "[]", ""},
	} {
		t.Run(test.check, func(t *testing.T) {
			service := centralConfig{}.mapService(serviceName("api"), decoded[[]*wireEntry](t, []byte(`[
				{"Service":{"ID":"p","Kind":"connect-proxy","Proxy":{"DestinationServiceID":"a","LocalServicePort":80,"Expose":{"Checks":true}}}},
				{"Service":{"ID":"a"},"Checks":[{"ServiceID":"a",`+test.check+`}]},
				{"Service":{"ID":"b"},"Checks":[{"ServiceID":"b","Type":"http","ExposedPort":21600}]}]`)))
			if got := fmt.Sprint(service.Proxies[0].ExposedPaths); got != test.want {
				t.Errorf("got %s, want %s", got, test.want)
			}
			checkProblem(t, service, test.problem)
		})
	}
}
